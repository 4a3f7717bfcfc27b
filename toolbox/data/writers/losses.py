"""Fits labels to what a target format holds, and counts in the log all that this changes."""

import logging
from dataclasses import replace

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.checks.boxes import boxes_outside, boxes_past_the_edge, images_with
from toolbox.data.formats.outlines import UPRIGHT_CORNERS
from toolbox.data.writers.targets import Target

logger = logging.getLogger(__name__)

_ROUNDING = 1e-3  # pixels


def fit_labels(labels: Annotations, target: Target) -> Annotations:
    def report(objects: np.ndarray, what: str, outcome: str) -> None:
        if objects.any():
            logger.warning(
                "Split %r: %s cannot hold %s, so %d object(s) %s: %s.",
                *(labels.split, target.name, what, objects.sum(), outcome, images_with(labels, objects)),
            )

    if "rotation" not in target.holds:
        upright = np.concatenate(labels.bounds, 1)[:, UPRIGHT_CORNERS].reshape(-1, 4, 2)
        # Whether some corner of the upright box is far from all of the object's own.
        gaps = [np.abs(labels.corners - upright[:, [corner]]).max(2).min(1) for corner in range(4)]
        report(np.max(gaps, 0) > _ROUNDING, "rotation", "become the horizontal boxes around them")
        labels = replace(labels, corners=upright, oriented=False)
    if "difficult" not in target.holds:
        report(labels.ignored, "crowd or difficult flags", "that were ignored become ordinary ones")
    elif "crowd" not in target.holds:
        report(labels.crowd, "crowd flags", "are marked difficult instead")
        labels = replace(labels, difficult=labels.ignored)
    if "area" not in target.holds:
        low, high = labels.bounds
        own_area = np.abs(labels.areas - (high - low).prod(1)) > 1
        report(own_area, "areas", "will count as small, medium or large by their boxes instead")
    if target.needs_sizes:
        lost = boxes_outside(labels) & boxes_past_the_edge(labels, _ROUNDING)
        if "rotation" in target.holds:  # clipping would change their shape
            lost |= (np.abs(labels.corners / labels.sizes[labels.owners][:, None] - 0.5) > 1.5).any((1, 2))
        report(lost, "boxes outside the image, or far past its edge", "are dropped")
        labels = labels.keep_objects(~lost)
        if "rotation" not in target.holds:
            report(boxes_past_the_edge(labels, _ROUNDING), "boxes past the image's edge", "are clipped")
            labels = replace(labels, corners=labels.corners.clip(0, labels.sizes[labels.owners][:, None]))
    return labels
