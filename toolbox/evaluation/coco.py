"""Average precision and recall as COCO defines them."""

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.evaluation.matching import HIT, IGNORED, MISS, match_coco, precision_at_hits
from toolbox.evaluation.pairs import LOWEST_IOU, Pairs

# Some of these are a rounding error away from their decimal values, exactly as in pycocotools.
IOU_THRESHOLDS = np.linspace(LOWEST_IOU, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
AREA_RANGES = {"s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, np.inf)}


def coco_scores(truth: Annotations, pairs: Pairs, cap: int) -> dict[str, np.ndarray]:
    """Each of COCO's twelve figures for every class, [C], NaN where the class has nothing to find."""
    ap, recall = _score_range(truth, pairs, (0, np.inf), cap, (1, 10, cap))
    scores = {"mAP": ap.mean(0), "AP50": ap[0], "AP75": ap[5]}
    recalls = dict(zip(("AR1", "AR10", "AR100"), recall, strict=True))
    for size, limits in AREA_RANGES.items():
        ap, recall = _score_range(truth, pairs, limits, cap, (cap,))
        scores[f"AP{size}"], recalls[f"AR{size}"] = ap.mean(0), recall[0]
    return scores | recalls


def _score_range(
    truth: Annotations, pairs: Pairs, limits: tuple[float, float], cap: int, recall_caps: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """For objects with an area within `limits`: AP [thresholds, C] and mean recall [recall_caps, C]."""
    low, high = limits
    reusable = truth.ignored
    ignored = reusable | (pairs.object_areas < low) | (pairs.object_areas > high)
    totals = np.bincount(truth.labels[~ignored], minlength=len(truth.classes))
    left_out = (pairs.detection_areas < low) | (pairs.detection_areas > high) | (pairs.ranks >= cap)
    unmatched = np.where(left_out, np.int8(IGNORED), np.int8(MISS))

    # A detection prefers an object that counts, then the greater overlap, then the later object.
    order = np.lexsort((-pairs.objects, -pairs.overlaps, ignored[pairs.objects], pairs.detections))
    order = order[pairs.ranks[pairs.detections[order]] < cap]
    detections, objects, overlaps = pairs.detections[order], pairs.objects[order], pairs.overlaps[order]

    ap = np.full((len(IOU_THRESHOLDS), len(totals)), np.nan)
    found = np.zeros((len(recall_caps), len(totals)))
    for row, threshold in enumerate(IOU_THRESHOLDS):
        outcomes, close = unmatched.copy(), overlaps >= threshold
        match_coco(outcomes, detections[close], objects[close], ignored, reusable)
        for label in np.flatnonzero(totals):
            precision = precision_at_hits(outcomes[pairs.bounds[label] : pairs.bounds[label + 1]])
            reached = np.searchsorted(np.arange(1, len(precision) + 1) / totals[label], RECALL_THRESHOLDS)
            ap[row, label] = precision[reached[reached < len(precision)]].sum() / len(RECALL_THRESHOLDS)
        hits = np.flatnonzero(outcomes == HIT)
        found += [np.diff(np.searchsorted(hits[pairs.ranks[hits] < n], pairs.bounds)) for n in recall_caps]
    return ap, found / np.where(totals, totals * len(IOU_THRESHOLDS), np.nan)
