"""The metrics that a config can name."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from toolbox.arguments import require
from toolbox.data.annotations import Annotations
from toolbox.evaluation.average_precision import coco_scores, voc_scores
from toolbox.evaluation.details import keypoint_pairs, mask_pairs
from toolbox.evaluation.found import Found
from toolbox.evaluation.pairs import Pairs, find_pairs
from toolbox.registry import METRICS
from toolbox.structures import Detections

_DETAILS = ("masks.mAP", "masks.AP50", "keypoints.mAP", "keypoints.AP50")


class Metric(ABC):
    """Scores the predictions for a whole split."""

    headline: str
    """The key of the result that picks the best checkpoint. Higher is better."""

    task: ClassVar[str | None] = None
    """That of the datasets which it can score, or None for any."""

    charted: Sequence[str] = ()
    """The keys that the report plots over a run. By default, the headline."""

    shown: Sequence[str] = ()
    """The keys that head the report, and are the columns where the result has a row for each class in `per_class`."""

    @abstractmethod
    def __call__(self, truth: Any, predictions: Sequence[Any]) -> dict[str, Any]:
        """Plain values, ready for JSON, with None for what is undefined.

        `truth` is the dataset's, and `predictions` has the model's result for each of its samples, in order.
        Detections are on the CPU, in the pixels of the original image, with labels that index `truth.classes`.
        """

    def headline_of(self, truth: Any, predictions: Sequence[Any]) -> float | None:
        """Override this where it is much quicker than the whole result."""
        return self(truth, predictions)[self.headline]


@METRICS.register_module()
class CocoMetric(Metric):
    """COCO's AP and AR for either box type, and for masks and keypoints.

    `voc` adds VOC's AP; None does so where the format expects it.
    """

    task = "detection"
    headline = "mAP"
    charted = ("mAP", "AP50", "AP75", "voc07_AP50", "voc12_AP50", *_DETAILS)
    shown = ("mAP", "AP50", "AP75", "AR100", "voc07_AP50", "voc12_AP50", *_DETAILS)

    def __init__(self, voc: bool | None = None) -> None:
        self.voc = voc

    def __call__(self, truth: Annotations, predictions: Sequence[Detections] | Found) -> dict[str, Any]:
        pairs = find_pairs(truth, predictions)
        scores = coco_scores(truth, pairs)
        if truth.voc_metrics if self.voc is None else self.voc:
            scores |= voc_scores(truth, pairs)
        result = _summary(truth, pairs, scores) | _detail_scores(truth, pairs) | _field_scores(truth, pairs)
        if not isinstance(predictions, Found) and (names := predictions and predictions[0].branches):
            result["branches"] = {name: self(truth, [found.branches[name] for found in predictions]) for name in names}
        return result

    def headline_of(self, truth: Annotations, predictions: Sequence[Detections]) -> float | None:
        return super().headline_of(truth, [Detections(each.boxes, each.scores, each.labels) for each in predictions])


@METRICS.register_module()
class VOCMetric(CocoMetric):
    """The same figures, led by VOC's AP: that of 2007 for "11points", that of 2012 for "area"."""

    def __init__(self, eval_mode: Literal["11points", "area"] = "11points") -> None:
        headlines = {"11points": "voc07_AP50", "area": "voc12_AP50"}
        require(eval_mode in headlines, f"eval_mode is '11points' or 'area', not {eval_mode!r}")
        super().__init__(voc=True)
        self.headline = headlines[eval_mode]


def _summary(truth: Annotations, pairs: Pairs, scores: dict[str, np.ndarray]) -> dict[str, Any]:
    per_class = {
        name: {key: _mean(values[[label]]) for key, values in scores.items()} | {"objects": total}
        for label, (name, total) in enumerate(zip(truth.classes, pairs.totals.tolist(), strict=True))
    }
    means = {key: _mean(values) for key, values in scores.items()}
    return {**means, "max_detections": pairs.cap, "per_class": per_class}


def _detail_scores(truth: Annotations, boxes: Pairs) -> dict[str, Any]:
    result, both = {}, truth.fields.keys() & boxes.found.fields.keys()
    if "mask" in both:
        pairs = mask_pairs(truth, boxes)
        result["masks"] = _summary(truth, pairs, coco_scores(truth, pairs))
    if "keypoints" in both:
        pairs = keypoint_pairs(truth, boxes)
        scores = coco_scores(truth, pairs)
        scores = {key: scores[key] for key in ("mAP", "AP50", "AP75", "APm", "APl")} | {"AR": scores["AR100"]}
        sigmas = truth.fields["keypoints"].skeleton.tolerances()
        result["keypoints"] = _summary(truth, pairs, scores) | {"sigmas": sigmas}
    return result


def _field_scores(truth: Annotations, pairs: Pairs) -> dict[str, Any]:
    """Of each field that both the labels and the detections have, over the objects that were found."""
    if not (names := [name for name in truth.fields.without(["mask", "keypoints"]) if name in pairs.found.fields]):
        return {}
    detections, objects = pairs.surest()
    counts = ~truth.ignored[objects]
    found, labelled = pairs.found.fields.take(detections[counts]).typed(), truth.fields.take(objects[counts]).typed()
    return {name: found[name].scores(labelled[name]) | {"objects": int(counts.sum())} for name in names}


def _mean(values: np.ndarray) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None
