"""Average precision and recall, as COCO and PASCAL VOC define them."""

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.evaluation.matching import HIT, IGNORED, MISS, precision_at_hits, take_in_turn
from toolbox.evaluation.pairs import LOWEST_IOU, Pairs

# Some of these are a rounding error away from their decimal values, exactly as in pycocotools.
IOU_THRESHOLDS = np.linspace(LOWEST_IOU, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
AREA_RANGES = {"s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, np.inf)}


def coco_scores(truth: Annotations, pairs: Pairs) -> dict[str, np.ndarray]:
    """Each of COCO's twelve figures for every class, [C], NaN where the class has nothing to find."""
    ap, recall = _score_range(truth, pairs, (0, np.inf), (1, 10, pairs.cap))
    scores = {"mAP": ap.mean(0), "AP50": ap[0], "AP75": ap[5]}
    recalls = dict(zip(("AR1", "AR10", "AR100"), recall, strict=True))
    for size, limits in AREA_RANGES.items():
        ap, recall = _score_range(truth, pairs, limits, (pairs.cap,))
        scores[f"AP{size}"], recalls[f"AR{size}"] = ap.mean(0), recall[0]
    return scores | recalls


def _score_range(
    truth: Annotations, pairs: Pairs, limits: tuple[float, float], recall_caps: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """For objects with an area within `limits`: AP [thresholds, C] and mean recall [recall_caps, C]."""
    low, high = limits
    ignored = pairs.ignored | (pairs.object_areas < low) | (pairs.object_areas > high)
    totals = np.bincount(truth.labels[~ignored], minlength=len(truth.classes))
    left_out = (pairs.detection_areas < low) | (pairs.detection_areas > high) | (pairs.ranks >= pairs.cap)
    unmatched = np.where(left_out, np.int8(IGNORED), np.int8(MISS))
    order = pairs.by_preference(ignored)

    ap = np.full((len(IOU_THRESHOLDS), len(totals)), np.nan)
    found = np.zeros((len(recall_caps), len(totals)))
    for row, threshold in enumerate(IOU_THRESHOLDS):
        won = take_in_turn(order[pairs.overlaps[order] >= threshold], pairs.detections, pairs.objects, truth.ignored)
        outcomes = unmatched.copy()
        outcomes[pairs.detections[won]] = np.where(ignored[pairs.objects[won]], IGNORED, HIT)
        for label in np.flatnonzero(totals).tolist():
            precision = precision_at_hits(outcomes[pairs.span(label)])
            reached = np.searchsorted(np.arange(1, len(precision) + 1) / totals[label], RECALL_THRESHOLDS)
            ap[row, label] = precision[reached[reached < len(precision)]].sum() / len(RECALL_THRESHOLDS)
        hits = pairs.detections[won][~ignored[pairs.objects[won]]]
        found += [np.diff(np.searchsorted(hits[pairs.ranks[hits] < n], pairs.bounds)) for n in recall_caps]
    return ap, found / np.where(totals, totals * len(IOU_THRESHOLDS), np.nan)


def voc_scores(truth: Annotations, pairs: Pairs) -> dict[str, np.ndarray]:
    """The 11-point and the area form of AP50 for every class, [C], NaN where the class has nothing to find."""
    # Unlike in COCO, a detection has one chance: the object that it overlaps most, taken or not.
    order = np.lexsort((-pairs.ious, pairs.detections))
    order = order[pairs.ious[order] >= LOWEST_IOU]
    detections, best = np.unique(pairs.detections[order], return_index=True)
    objects = pairs.objects[order[best]]
    outcomes = np.full(len(pairs.ranks), MISS, np.int8)
    outcomes[detections[np.unique(objects, return_index=True)[1]]] = HIT
    outcomes[detections[truth.ignored[objects]]] = IGNORED

    totals = pairs.totals
    points, area = np.full((2, len(totals)), np.nan)
    for label in np.flatnonzero(totals).tolist():
        precision = precision_at_hits(outcomes[pairs.span(label)])
        # In whole numbers, because a recall of 3 / 10 falls short of 3 * 0.1 in floating point.
        reached = np.searchsorted(10 * np.arange(1, len(precision) + 1), totals[label] * np.arange(11))
        points[label] = precision[reached[reached < len(precision)]].sum() / 11
        area[label] = precision.sum() / totals[label]
    return {"voc07_AP50": points, "voc12_AP50": area}
