"""AP of masks and of keypoints. Only what makes a pair differs from that of boxes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from pycocotools import mask as coco_mask

from toolbox.data.annotations import Annotations
from toolbox.errors import InputError
from toolbox.evaluation.pairs import LOWEST_IOU, Pairs
from toolbox.structures import Mask
from toolbox.structures.regions import Rings

KEYPOINT_CAP = 20
AT_ONCE = 2**22  # pairs of points


def mask_pairs(truth: Annotations, boxes: Pairs) -> Pairs:
    """An object without a mask is its box, and need not be found."""
    found, labelled = boxes.found.fields["mask"], truth.fields["mask"]
    sizes = truth.sizes.copy()
    for image, mask in zip(boxes.found.images.tolist(), found.values, strict=True):
        if mask and mask.size and not sizes[image].all():
            sizes[image] = mask.size
        elif mask and mask.size and mask.size != tuple(sizes[image]):
            raise InputError(
                f"{truth.paths[image]} is {sizes[image, 0]} x {sizes[image, 1]}, but a mask that was predicted for it"
                f" is {mask.size[0]} x {mask.size[1]}. Write masks at the size of their images."
            )

    def rle(mask: Mask, image: int) -> dict[str, object]:
        return replace(mask, size=tuple(sizes[image].tolist()) if sizes[image].all() else (2**15, 2**15)).to_rle()

    ours = [rle(mask or Mask(()), image) for mask, image in zip(found.values, boxes.found.images.tolist(), strict=True)]
    theirs = [
        rle(mask or Mask((Rings((corners,)),)), image)
        for mask, corners, image in zip(labelled.values, truth.corners, truth.owners.tolist(), strict=True)
    ]

    def overlaps(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return coco_mask.iou([ours[i] for i in rows], [theirs[i] for i in columns], truth.crowd[columns].tolist())

    detection_areas, areas = (np.array([coco_mask.area(each) for each in own], float) for own in (ours, theirs))
    areas = np.where(np.isnan(truth.areas), areas, truth.areas)
    return _paired(
        truth, replace(boxes, detection_areas=detection_areas, object_areas=areas), labelled.labelled, overlaps
    )


def keypoint_pairs(truth: Annotations, boxes: Pairs) -> Pairs:
    """By OKS. An object without a labelled point need not be found, and takes in what lies near its box."""
    found, labelled = (each.fields["keypoints"].values.double().nan_to_num().numpy() for each in (boxes.found, truth))
    if len(found) and found.shape[1] != labelled.shape[1]:
        raise InputError(
            f"{truth.source}: its objects have {labelled.shape[1]} keypoints, and the predictions {found.shape[1]}."
            " Score them against labels of the same points."
        )
    found = found[..., :2].reshape(-1, labelled.shape[1], 2)
    variances = (2 * np.array(truth.fields["keypoints"].skeleton.tolerances())) ** 2
    marked, (low, high) = labelled[..., 2] > 0, truth.bounds
    has_points = marked.any(1)
    starts = np.where(has_points[:, None, None], labelled[..., :2], (2 * low - high)[:, None])
    ends = np.where(has_points[:, None, None], labelled[..., :2], (2 * high - low)[:, None])
    counted = marked | ~has_points[:, None]

    def similarity(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        parts = []
        for some in np.array_split(rows, len(rows) * counted[columns].size // AT_ONCE + 1):
            gaps = found[some, None] - found[some, None].clip(starts[columns], ends[columns])
            errors = np.square(gaps).sum(3) / variances / (boxes.object_areas[columns, None] + np.spacing(1)) / 2
            parts.append((np.exp(-errors) * counted[columns]).sum(2) / counted[columns].sum(1))
        return np.concatenate(parts)

    most = np.bincount(truth.owners[has_points & ~truth.ignored]).max(initial=KEYPOINT_CAP)
    extents = np.ptp(found, axis=1).prod(1)
    return _paired(truth, replace(boxes, cap=int(most), detection_areas=extents), has_points, similarity)


def _paired(
    truth: Annotations, pairs: Pairs, labelled: np.ndarray, overlaps: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Pairs:
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for rows, columns in _groups(truth, pairs):
        values = overlaps(rows, columns)
        close = np.nonzero(values >= LOWEST_IOU)
        parts.append((rows[close[0]], columns[close[1]], values[close]))
    detections, objects, values = map(np.concatenate, zip(*parts, strict=True))
    order, ignored = np.lexsort((objects, detections)), truth.ignored | ~labelled
    return replace(
        pairs,
        totals=np.bincount(truth.labels[~ignored], minlength=len(truth.classes)),
        ignored=ignored,
        detections=detections[order],
        objects=objects[order],
        ious=values[order],
        overlaps=values[order],
    )


def _groups(truth: Annotations, pairs: Pairs) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The detections and the objects of each image and class that has both."""

    def members(images: np.ndarray, labels: np.ndarray) -> dict[int, np.ndarray]:
        groups = images * len(truth.classes) + labels
        order = np.argsort(groups, kind="stable")
        names, starts = np.unique(groups[order], return_index=True)
        return dict(zip(names.tolist(), np.split(order, starts[1:]), strict=False))

    detections, objects = members(pairs.found.images, pairs.found.labels), members(truth.owners, truth.labels)
    return ((rows, objects[group]) for group, rows in detections.items() if group in objects)
