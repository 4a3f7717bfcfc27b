"""Which detections overlap which objects, for a whole split at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.deferred import torch
from toolbox.errors import InputError
from toolbox.evaluation.found import Found
from toolbox.evaluation.matching import rank_within_groups, stable_order, touching
from toolbox.structures import HORIZONTAL, ROTATED, Detections, box_type_of

LOWEST_IOU = 0.5


@dataclass(frozen=True)
class Pairs:
    """D detections sorted by class and falling score, the M objects of the truth, and P possible matches.

    A pair shares an image and a class, and overlaps by `LOWEST_IOU` or more. Pairs are sorted by
    detection, then by object.
    """

    found: Found
    cap: int  # how many detections of one image and class count
    totals: np.ndarray  # [C]: the objects to find
    bounds: np.ndarray  # [C + 1]: class c owns detections bounds[c] to bounds[c + 1]
    ranks: np.ndarray  # [D]: how many better detections have the same image and class
    detection_areas: np.ndarray  # [D]
    object_areas: np.ndarray  # [M]: as the source states them, or else of the boxes

    ignored: np.ndarray  # [M]: objects that need not be found

    detections: np.ndarray  # [P]
    objects: np.ndarray  # [P]
    ious: np.ndarray  # [P]
    overlaps: np.ndarray  # [P]: the IoU, or for a crowd the share of the detection that lies in it

    def span(self, label: int) -> slice:
        """The detections of one class."""
        return slice(self.bounds[label], self.bounds[label + 1])

    def by_preference(self, ignored: np.ndarray) -> np.ndarray:
        """Those within the cap. A detection prefers an object that counts, then more overlap, then the later object."""
        order = self._by_overlap
        return order[np.argsort(2 * self.detections[order] + ignored[self.objects[order]], kind="stable")]

    @cached_property
    def _by_overlap(self) -> np.ndarray:
        order = np.lexsort((-self.objects, -self.overlaps, self.detections))
        return order[self.ranks[self.detections[order]] < self.cap]

    def surest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each found object's best-scoring detection, and the object. A detection is of the one it overlaps most."""
        order = np.lexsort((-self.ious, self.detections))
        closest = order[np.unique(self.detections[order], return_index=True)[1]]
        chosen = closest[np.unique(self.objects[closest], return_index=True)[1]]
        return self.detections[chosen], self.objects[chosen]


def find_pairs(truth: Annotations, predictions: Sequence[Detections] | Found) -> Pairs:
    found = _in_order_of_merit(truth, predictions)
    boxes, labels, class_count = found.boxes.astype(float, copy=False), found.labels, len(truth.classes)
    upright = found.box_type is HORIZONTAL
    targets = np.hstack(truth.bounds) if upright else ROTATED.from_corners(torch.tensor(truth.corners)).numpy()

    groups, object_groups = found.images * class_count + labels, truth.owners * class_count + truth.labels
    detections, objects = touching(_extents(boxes), _extents(targets), groups, object_groups)

    areas, target_areas = _areas(boxes), _areas(targets)
    both = areas[detections] + target_areas[objects]
    if upright:
        # In pycocotools' order of operations, so that an IoU on a threshold falls on the same side of it.
        a, b = boxes.take(detections, 0).T, targets.take(objects, 0).T
        shared = (np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])) * (np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]))
        ious = shared / np.maximum(both - shared, 1e-300)
    else:
        ious = ROTATED.overlaps(torch.from_numpy(boxes[detections]), torch.from_numpy(targets[objects]), True).numpy()
        shared = both * ious / (1 + ious)
    overlaps = np.where(truth.crowd[objects], shared / np.maximum(areas[detections], 1e-300), ious)
    close = overlaps >= LOWEST_IOU
    return Pairs(
        found=found,
        cap=int(truth.counts.max(initial=100)),
        totals=np.bincount(truth.labels[~truth.ignored], minlength=class_count),
        bounds=np.searchsorted(labels, np.arange(class_count + 1)),
        ranks=rank_within_groups(found.images, labels),
        detection_areas=areas,
        object_areas=np.where(np.isnan(truth.areas), target_areas, truth.areas),
        ignored=truth.ignored,
        detections=detections[close],
        objects=objects[close],
        ious=ious[close],
        overlaps=overlaps[close],
    )


def _in_order_of_merit(truth: Annotations, predictions: Sequence[Detections] | Found) -> Found:
    """By class and falling score. Ties go to the lower image id."""
    if not isinstance(predictions, Found) and len(predictions) != len(truth):
        raise InputError(f"{truth.source}: {len(truth)} images, but predictions for {len(predictions)}.")
    found = predictions if isinstance(predictions, Found) else Found.of(predictions)
    labels = found.labels
    if len(unknown := labels[(labels < 0) | (labels >= len(truth.classes))]):
        raise InputError(f"{truth.source} has {len(truth.classes)} classes, but a label is {unknown[0]}.")

    order = stable_order(np.argsort(truth.image_ids, kind="stable").argsort()[found.images])
    order = order[stable_order(labels[order])]
    classes = np.split(order, np.bincount(labels).cumsum()[:-1])
    return found.take(np.concatenate([own[np.argsort(-found.scores[own], kind="stable")] for own in classes]))


def _extents(boxes: np.ndarray) -> np.ndarray:
    return boxes if box_type_of(boxes) is HORIZONTAL else ROTATED.enclosing(torch.from_numpy(boxes)).numpy()


def _areas(boxes: np.ndarray) -> np.ndarray:
    if box_type_of(boxes) is ROTATED:
        return boxes[:, 2] * boxes[:, 3]
    return _sides(boxes[:, 0], boxes[:, 2]) * _sides(boxes[:, 1], boxes[:, 3])


def _sides(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """As the file gave them. (10.1 + 32) - 10.1 is not 32, which would put a box on a size range's limit outside it."""
    short = (sides := ends - starts).round(9)
    return np.where(starts + short == ends, short, sides)
