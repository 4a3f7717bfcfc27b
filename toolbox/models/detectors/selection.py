"""From a head's candidates to detections."""

from typing import Literal

import torch
from torch import Tensor

from toolbox.arguments import Spec, call_with, require
from toolbox.models.heads import Candidates
from toolbox.structures import HORIZONTAL, Detections, Fields, box_type_of
from toolbox.structures.cut import USUAL_CAP, Cut

FAST_NMS_ROWS = 512  # of the IoU matrix at once, which bounds its memory
NMS = {"type": "nms"}


class Selection:
    """`model.test_cfg`: a score threshold, the `nms_pre` best of each level, NMS, then the `max_per_img` best.

    Left at None, `max_per_img` is 100 or the most objects in one image of the data, if that is
    more, and `nms_pre` is ten times that. `nms.type` is "nms", which is greedy, or "fast_nms".
    `nms=None` leaves that step out, for a head that predicts each object once.
    Before NMS, `clip_border` trims horizontal boxes to the image and moves the centres of rotated ones
    into it, and boxes go unless both sides are above `min_bbox_size`.

    That is the list that is scored. A `Cut` that is not capped has no `max_per_img`, and its `nms_pre` spares
    whatever is above `score_thr`.
    """

    iou_threshold: float | None

    def __init__(
        self,
        max_objects: int,
        score_thr: float = 0.05,
        nms_pre: int | None = None,
        nms: Spec | None = NMS,
        max_per_img: int | None = None,
        min_bbox_size: float = 0,
        clip_border: bool = False,
    ) -> None:
        require(0 <= score_thr <= 1, "score_thr is from 0 to 1")
        require(all(n is None or n > 0 for n in (nms_pre, max_per_img)), "nms_pre and max_per_img are above 0")
        self.score_thr, self.min_bbox_size, self.clip_border = score_thr, min_bbox_size, clip_border
        self.max_per_img = max_per_img or max(USUAL_CAP, max_objects)
        self.nms_pre = nms_pre or 10 * max(USUAL_CAP, self.max_per_img)
        self.iou_threshold, self.fast = (None, False) if nms is None else call_with(_nms, nms, "model.test_cfg.nms")

    def __call__(self, candidates: Candidates, sizes: Tensor | None = None, cut: Cut | None = None) -> list[Detections]:
        """`sizes` [B, 2] are the images' widths and heights, which `clip_border` needs."""
        cut = cut or Cut(self.score_thr, capped=True)
        each = [None] * len(candidates.scores) if sizes is None else sizes.unbind()
        return [self._select(candidates, image, size, cut) for image, size in enumerate(each)]

    def fitted(self, boxes: Tensor, sizes: Tensor | None) -> tuple[Tensor, Tensor]:
        """The boxes as NMS sees them, and which are large enough."""
        boxes = within_images(boxes, sizes) if self.clip_border and sizes is not None else boxes
        return boxes, box_type_of(boxes).sizes(boxes).amin(-1) > self.min_bbox_size

    def _select(self, candidates: Candidates, image: int, size: Tensor | None, cut: Cut) -> Detections:
        scores, num_classes = candidates.scores[image].flatten(), candidates.scores.shape[2]
        chosen, start = [], 0
        for level in scores.split([count * num_classes for count in candidates.counts]):
            passed = (level > cut.score_thr).nonzero()[:, 0]
            most = self.nms_pre if cut.capped else max(self.nms_pre, int((level > self.score_thr).sum()))
            if len(passed) > most:
                passed = passed[level[passed].topk(most).indices]
            chosen.append(passed + start)
            start += len(level)
        flat = torch.cat(chosen)
        priors, labels = flat // num_classes, flat % num_classes
        boxes = candidates.boxes[(image, priors, labels) if candidates.boxes.ndim == 4 else (image, priors)]
        fields = Fields.from_outputs({name: values[image, priors] for name, values in candidates.fields.items()}, boxes)
        factors = 1 if candidates.factors is None else candidates.factors[image, priors]
        boxes, large = self.fitted(boxes, size)
        found = Detections(boxes, scores[flat] * factors, labels, fields)[large]
        if self.iou_threshold is None:
            kept = found[found.scores.argsort(descending=True, stable=True)]
        else:
            kept = fast_nms(found, self.iou_threshold) if self.fast else found.nms(self.iou_threshold)
        return kept[: self.max_per_img] if cut.capped else kept


def within_images(boxes: Tensor, sizes: Tensor) -> Tensor:
    """`sizes` [..., 2] broadcast against the boxes. A rotated box keeps its shape."""
    sizes = sizes.to(boxes.dtype)
    if box_type_of(boxes) is HORIZONTAL:
        return torch.minimum(boxes.clamp(min=0), torch.cat([sizes, sizes], -1))
    centres, rest = boxes.split([2, 3], -1)
    return torch.cat([torch.minimum(centres.clamp(min=0), sizes - 1), rest], -1)


def nms_threshold(iou_threshold: float = 0.5, type: Literal["nms", "nms_rotated"] = "nms") -> float:
    require(0 <= iou_threshold <= 1, "iou_threshold is from 0 to 1")
    return iou_threshold


def _nms(iou_threshold: float = 0.5, type: Literal["nms", "nms_rotated", "fast_nms"] = "nms") -> tuple[float, bool]:
    return nms_threshold(iou_threshold), type == "fast_nms"


def fast_nms(found: Detections, iou_threshold: float) -> Detections:
    """Those that no better detection of their class overlaps, even one that is itself dropped (Bolya et al., 2019).

    It needs no loop over the boxes, and keeps a subset of what greedy NMS does.
    """
    found = found[found.scores.argsort(descending=True, stable=True)]
    dropped = torch.zeros_like(found.labels, dtype=torch.bool)
    for start in range(0, len(found), FAST_NMS_ROWS):
        better, rest = found[start : start + FAST_NMS_ROWS], found[start:]
        close = found.box_type.overlaps(better.boxes, rest.boxes) > iou_threshold
        dropped[start:] |= (close & (better.labels[:, None] == rest.labels)).triu_(1).any(0)
    return found[~dropped]
