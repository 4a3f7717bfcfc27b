"""Masks and keypoints that do not go with their boxes. Each test returns [M] bool."""

import numpy as np

from toolbox.data.annotations import Annotations

_SLACK = 2  # pixels


def without_masks(labels: Annotations) -> np.ndarray:
    """Where others have them."""
    if "mask" not in labels.fields:
        return np.zeros(len(labels.labels), bool)
    return np.array([not (mask and mask.regions) for mask in labels.fields["mask"].values], bool) & ~labels.ignored


def stray_masks(labels: Annotations) -> np.ndarray:
    """Those that pass their box by a quarter of its size."""
    stray, (low, high) = np.zeros(len(labels.labels), bool), _surroundings(labels, 0.25)
    for index, mask in enumerate(labels.fields["mask"].values if "mask" in labels.fields else ()):
        if mask and mask.regions:
            stray[index] = ((mask.corners < low[index]) | (mask.corners > high[index])).any()
    return stray


def stray_points(labels: Annotations) -> np.ndarray:
    """Objects with a point that lies half their size outside their box."""
    if "keypoints" not in labels.fields:
        return np.zeros(len(labels.labels), bool)
    points, (low, high) = labels.fields["keypoints"].values.numpy(), _surroundings(labels, 0.5)
    outside = ((points[..., :2] < low[:, None]) | (points[..., :2] > high[:, None])).any(2)
    return (outside & (points[..., 2] > 0)).any(1)


def _surroundings(labels: Annotations, share: float) -> tuple[np.ndarray, np.ndarray]:
    low, high = labels.bounds
    margin = _SLACK + share * (high - low).max(1, keepdims=True)
    return low - margin, high + margin
