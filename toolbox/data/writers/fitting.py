"""Fits labels to what a target format holds, and counts in the log all that this changes."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import shapely

from toolbox.data.annotations import Annotations
from toolbox.data.checks.boxes import boxes_past_the_edge, images_with, repeated_boxes
from toolbox.data.clipping import corners_within
from toolbox.data.formats.outlines import UPRIGHT_CORNERS
from toolbox.data.writers.targets import Target
from toolbox.deferred import torch
from toolbox.structures import Fields
from toolbox.structures.keypoints import SLACK

logger = logging.getLogger(__name__)

_ROUNDING = 1e-3  # pixels
_LOST = {
    "mask": ("masks", "lose theirs, which coco and yolo-seg would keep"),
    "keypoints": ("keypoints", "lose theirs, which coco and yolo-pose would keep"),
}


def fit_labels(labels: Annotations, target: Target) -> Annotations:
    def report(objects: np.ndarray, what: str, outcome: str) -> None:
        if objects.any():
            logger.warning(
                "Split %r: %s cannot hold %s, so %d object(s) %s: %s.",
                *(labels.split, target.name, what, objects.sum(), outcome, images_with(labels, objects)),
            )

    if "rotation" in target.holds:
        labels = labels.rotated(around_masks=True) if labels.oriented or "mask" not in target.holds else labels
    else:
        upright = np.concatenate(labels.bounds, 1)[:, UPRIGHT_CORNERS].reshape(-1, 4, 2)
        # Whether some corner of the upright box is far from all of the object's own.
        gaps = [np.abs(labels.corners - upright[:, [corner]]).max(2).min(1) for corner in range(4)]
        report(np.max(gaps, 0) > _ROUNDING, "rotation", "become the horizontal boxes around them")
        labels = replace(labels, corners=upright, oriented=False, polygons=None)
    if "difficult" not in target.holds:
        report(labels.crowd, "crowds", "are left out")
        labels = labels.keep_objects(~labels.crowd)
        report(labels.difficult, "difficult flags", "that were ignored become ordinary ones")
    elif "crowd" not in target.holds:
        report(labels.crowd, "crowd flags", "are marked difficult instead")
        labels = replace(labels, difficult=labels.ignored)
    for name, field in labels.fields.typed().items():
        if not _holds(target, name):
            report(field.labelled, *_LOST.get(name, (f"the field {name!r}", "lose it")))
        elif name == target.needs == "mask":
            report(~field.labelled, "a box without a mask", "get their box as one")
    if "keypoints" in labels.fields and _holds(target, "keypoints"):
        labels = _with_fitting_points(labels, target, report)
    if "area" not in target.holds:
        low, high = labels.bounds
        own_area = np.abs(labels.areas - (high - low).prod(1)) > 1
        report(own_area, "areas", "will count as small, medium or large by their boxes instead")
    if target.needs_sizes:
        sizes = labels.sizes[labels.owners]
        outlines = shapely.convex_hull(shapely.multipoints(labels.corners))
        lost = shapely.area(shapely.intersection(outlines, shapely.box(0, 0, *sizes.T))) < _ROUNDING
        report(lost, "boxes with no area on the image", "are dropped")
        labels = labels.keep_objects(~lost)
        report(boxes_past_the_edge(labels, _ROUNDING), "boxes past the image's edge", "are clipped")
        labels = _clipped(labels)
        repeated = repeated_boxes(labels)[0] & (not target.needs)  # whose masks or keypoints may differ
        report(repeated, "the same box twice", "are dropped")
        labels = labels.keep_objects(~repeated)
    return labels


def _with_fitting_points(labels: Annotations, target: Target, report: Callable[..., None]) -> Annotations:
    points = labels.fields["keypoints"]
    skeleton, values = points.skeleton, points.values.numpy()
    if not _holds(target, "hidden points") and "score" not in labels.fields:
        report((values[..., 2] == 1).any(1), "hidden keypoints", "have them as visible ones")
    if not _holds(target, "skeleton") and "score" not in labels.fields:
        lost = [key for key in ("edges", "flip_idx", "sigmas") if getattr(skeleton, key)]
        report(points.labelled, f"the keypoints' {', '.join(['order', *lost])}", "keep only their names and places")
    if not target.needs_sizes:
        return labels
    sizes = labels.sizes[labels.owners][:, None]
    outside = ((values[..., :2] < -SLACK) | (values[..., :2] > sizes + SLACK)).any(2) & (values[..., 2] > 0)
    report(outside.any(1), "keypoints outside the image", "lose those")
    kept = points.like(torch.from_numpy(np.where(outside[..., None], 0, values)))
    return replace(labels, fields=Fields(labels.fields | {"keypoints": kept}))


def _holds(target: Target, field: str) -> bool:
    """A model's score is for the formats that can show one, and no loss to the others."""
    return "fields" in target.holds or field in (*target.holds, "score")


def _clipped(labels: Annotations) -> Annotations:
    sizes = labels.sizes[labels.owners]
    corners = labels.corners.clip(0, sizes[:, None])
    slanted = (np.abs(labels.corners - np.roll(labels.corners, 1, 1)).min(2) > _ROUNDING).any(1)
    for index in np.flatnonzero(slanted & boxes_past_the_edge(labels, _ROUNDING)):
        corners[index] = corners_within(labels.corners[index], tuple(sizes[index]))
    return replace(labels, corners=corners)
