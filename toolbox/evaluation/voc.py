"""Average precision at IoU 0.5 as PASCAL VOC defines it."""

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.evaluation.matching import HIT, IGNORED, MISS, precision_at_hits
from toolbox.evaluation.pairs import LOWEST_IOU, Pairs


def voc_scores(truth: Annotations, pairs: Pairs) -> dict[str, np.ndarray]:
    """The 11-point and the area form for every class, [C], NaN where the class has nothing to find."""
    # Unlike in COCO, a detection has one chance: the object that it overlaps most, taken or not.
    order = np.lexsort((-pairs.ious, pairs.detections))
    order = order[pairs.ious[order] >= LOWEST_IOU]
    detections, best = np.unique(pairs.detections[order], return_index=True)
    objects = pairs.objects[order[best]]
    outcomes = np.full(len(pairs.ranks), MISS, np.int8)
    outcomes[detections[np.unique(objects, return_index=True)[1]]] = HIT
    outcomes[detections[truth.ignored[objects]]] = IGNORED

    totals = np.bincount(truth.labels[~truth.ignored], minlength=len(truth.classes))
    points, area = np.full((2, len(totals)), np.nan)
    for label in np.flatnonzero(totals):
        precision = precision_at_hits(outcomes[pairs.bounds[label] : pairs.bounds[label + 1]])
        # In whole numbers, because a recall of 3 / 10 falls short of 3 * 0.1 in floating point.
        reached = np.searchsorted(10 * np.arange(1, len(precision) + 1), totals[label] * np.arange(11))
        points[label] = precision[reached[reached < len(precision)]].sum() / 11
        area[label] = precision.sum() / totals[label]
    return {"voc07_AP50": points, "voc12_AP50": area}
