"""What is left of objects when a crop or a tile cuts through them."""

import numpy as np
import shapely
import torch

from toolbox.structures import ROTATED


def clip_objects(corners: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Trim objects [G, 4, 2] to an image of `size`. Also returns the share [G] of each that is visible.

    A cut object becomes the rectangle around its visible part that keeps its angle, which for
    an upright box is ordinary clipping. Objects wholly inside or outside keep their corners.
    """
    low, high = corners.min(1), corners.max(1)
    inside = (low >= 0).all(1) & (high <= size).all(1)
    cut = np.flatnonzero(~inside & (high > 0).all(1) & (low < size).all(1))
    corners, shares = corners.copy(), inside.astype(np.float64)
    if not len(cut):
        return corners, shares

    whole = shapely.convex_hull(shapely.multipoints(corners[cut]))
    visible = shapely.intersection(whole, shapely.box(0, 0, *size))
    shares[cut] = shapely.area(visible) / np.maximum(shapely.area(whole), 1e-12)
    angles = ROTATED.from_corners(torch.from_numpy(corners[cut]))[:, 4].numpy()
    for index, part, angle in zip(cut, visible, angles, strict=True):
        if shares[index] > 0:
            axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            points = shapely.get_coordinates(part) @ axes.T
            (x1, y1), (x2, y2) = points.min(0), points.max(0)
            corners[index] = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]) @ axes
    return corners, shares
