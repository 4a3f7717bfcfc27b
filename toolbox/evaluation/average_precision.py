"""Average precision and recall, as COCO and PASCAL VOC define them."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.evaluation.matching import HIT, IGNORED, MISS, best_precision, precision_at_hits, take_in_turn
from toolbox.evaluation.pairs import LOWEST_IOU, Pairs

# Some of these are a rounding error away from their decimal values, exactly as in pycocotools.
IOU_THRESHOLDS = np.linspace(LOWEST_IOU, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
AREA_RANGES = {"s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, np.inf)}


def coco_scores(truth: Annotations, pairs: Pairs) -> dict[str, np.ndarray]:
    """Each of COCO's twelve figures for every class, [C], NaN where the class has nothing to find."""
    caps = [(1, 10, pairs.cap), *[(pairs.cap,)] * len(AREA_RANGES)]
    with ThreadPoolExecutor(2) as pool:  # more would only wait for the interpreter
        (ap, recall), *by_size = pool.map(
            partial(_score_range, truth, pairs), [(0, np.inf), *AREA_RANGES.values()], caps
        )
    scores = {"mAP": ap.mean(0), "AP50": ap[0], "AP75": ap[5]}
    recalls = dict(zip(("AR1", "AR10", "AR100"), recall, strict=True))
    for size, (ap, recall) in zip(AREA_RANGES, by_size, strict=True):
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
    order = pairs.by_preference(ignored)
    # How many detections count before each, if none were matched. Few are, so only those are looked at again.
    before = np.concatenate([[0], np.cumsum(~left_out)])
    needed = {
        c: np.searchsorted(np.arange(1, n + 1) / n, RECALL_THRESHOLDS) for c, n in enumerate(totals.tolist()) if n
    }

    ap = np.full((len(IOU_THRESHOLDS), len(totals)), np.nan)
    found = np.zeros((len(recall_caps), len(totals)))
    for row, threshold in enumerate(IOU_THRESHOLDS):
        order = order[pairs.overlaps[order] >= threshold]
        won = take_in_turn(order, pairs.detections, pairs.objects, truth.ignored)
        matched, is_hit = pairs.detections[won], ~ignored[pairs.objects[won]]
        more = np.concatenate([[0], np.cumsum(is_hit.astype(int) - ~left_out[matched])])
        hits, counted = matched[is_hit], (before[matched + 1] + more[1:])[is_hit]
        starts, earlier = (
            hits.searchsorted(pairs.bounds),
            before[pairs.bounds] + more[matched.searchsorted(pairs.bounds)],
        )
        for label, reached in needed.items():
            precision = best_precision(counted[starts[label] : starts[label + 1]] - earlier[label])
            ap[row, label] = precision[reached[reached < len(precision)]].sum() / len(RECALL_THRESHOLDS)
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
