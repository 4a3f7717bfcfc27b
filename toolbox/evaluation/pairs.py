"""Which detections overlap which objects, for a whole split at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from toolbox.data.annotations import Annotations
from toolbox.errors import InputError
from toolbox.evaluation.matching import rank_within_groups, touching
from toolbox.structures import HORIZONTAL, BoxType, Detections

LOWEST_IOU = 0.5


@dataclass(frozen=True)
class Pairs:
    """D detections sorted by class and falling score, the M objects of the truth, and P possible matches.

    A pair shares an image and a class, and overlaps by `LOWEST_IOU` or more. Pairs are sorted by
    detection, then by object.
    """

    found: Detections  # [D]
    images: np.ndarray  # [D]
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
        order = np.lexsort((-self.objects, -self.overlaps, ignored[self.objects], self.detections))
        return order[self.ranks[self.detections[order]] < self.cap]

    def surest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each found object's best-scoring detection, and the object. A detection is of the one it overlaps most."""
        order = np.lexsort((-self.ious, self.detections))
        closest = order[np.unique(self.detections[order], return_index=True)[1]]
        chosen = closest[np.unique(self.objects[closest], return_index=True)[1]]
        return self.detections[chosen], self.objects[chosen]


def find_pairs(truth: Annotations, predictions: Sequence[Detections]) -> Pairs:
    found, images = _in_order_of_merit(truth, predictions)
    box_type, labels, class_count = found.box_type, found.labels.numpy(), len(truth.classes)
    boxes, targets = found.boxes.double(), box_type.from_corners(torch.tensor(truth.corners))

    groups, object_groups = images * class_count + labels, truth.owners * class_count + truth.labels
    by_group = np.argsort(object_groups, kind="stable")
    offsets = np.cumsum(np.bincount(object_groups + 1, minlength=len(truth) * class_count + 1))
    detections, objects = touching(_extents(box_type, boxes), _extents(box_type, targets)[by_group], groups, offsets)
    objects = by_group[objects]

    areas, target_areas = _areas(box_type, boxes), _areas(box_type, targets)
    both = areas[detections] + target_areas[objects]
    if box_type is HORIZONTAL:
        # In pycocotools' order of operations, so that an IoU on a threshold falls on the same side of it.
        a, b = boxes.numpy()[detections], targets.numpy()[objects]
        shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).prod(1)
        ious = shared / np.maximum(both - shared, 1e-300)
    else:
        ious = box_type.overlaps(boxes[detections], targets[objects], aligned=True).double().numpy()
        shared = both * ious / (1 + ious)
    overlaps = np.where(truth.crowd[objects], shared / np.maximum(areas[detections], 1e-300), ious)
    close = overlaps >= LOWEST_IOU
    return Pairs(
        found=found,
        images=images,
        cap=int(truth.counts.max(initial=100)),
        totals=np.bincount(truth.labels[~truth.ignored], minlength=class_count),
        bounds=np.searchsorted(labels, np.arange(class_count + 1)),
        ranks=rank_within_groups(groups, len(offsets)),
        detection_areas=areas,
        object_areas=np.where(np.isnan(truth.areas), target_areas, truth.areas),
        ignored=truth.ignored,
        detections=detections[close],
        objects=objects[close],
        ious=ious[close],
        overlaps=overlaps[close],
    )


def _in_order_of_merit(truth: Annotations, predictions: Sequence[Detections]) -> tuple[Detections, np.ndarray]:
    """All detections by class and falling score, and the image of each. Ties go to the lower image id."""
    if len(predictions) != len(truth):
        raise InputError(f"{truth.source}: {len(truth)} images, but predictions for {len(predictions)}.")
    counts = np.array([part.scores.shape[0] for part in predictions], np.int64)
    by_id = np.argsort(truth.image_ids, kind="stable")
    parts = [predictions[image] for image in by_id if counts[image]] or predictions[:1]
    if len({part.boxes.shape[1] for part in parts}) > 1:
        raise InputError("The predictions mix horizontal and rotated boxes. Score each type on its own.")
    if not parts:
        parts = [Detections(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, dtype=torch.int64))]
    found = Detections.cat(parts)
    labels = found.labels.numpy()
    if len(unknown := labels[(labels < 0) | (labels >= len(truth.classes))]):
        raise InputError(f"{truth.source} has {len(truth.classes)} classes, but a label is {unknown[0]}.")

    order = torch.argsort(found.scores, descending=True, stable=True).numpy()
    # NumPy's stable sort is a radix sort on narrow integers.
    order = order[np.argsort(labels.astype(np.min_scalar_type(len(truth.classes)))[order], kind="stable")]
    return found[torch.from_numpy(order)], np.repeat(by_id, counts[by_id])[order]


def _extents(box_type: BoxType, boxes: torch.Tensor) -> np.ndarray:
    return (boxes if box_type is HORIZONTAL else box_type.enclosing(boxes)).numpy()


def _areas(box_type: BoxType, boxes: torch.Tensor) -> np.ndarray:
    sizes = box_type.sizes(boxes).numpy()
    if box_type is HORIZONTAL:
        # (10.1 + 32) - 10.1 is not 32. Recover the side that the file gave, or a box on the
        # limit of a size range would fall out of it.
        short, corners = sizes.round(9), boxes.numpy()
        sizes = np.where(corners[:, :2] + short == corners[:, 2:], short, sizes)
    return sizes[:, 0] * sizes[:, 1]
