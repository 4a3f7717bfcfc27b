"""What is left of objects when a crop or a tile cuts through them."""

from itertools import combinations

import numpy as np
import shapely

from toolbox.data.formats.outlines import UPRIGHT_CORNERS
from toolbox.deferred import torch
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

    upright = cut[(corners[cut] == _upright(low[cut], high[cut])).all((1, 2))]
    first, last = np.maximum(low[upright], 0), np.minimum(high[upright], size)
    shares[upright] = (last - first).prod(1) / np.maximum((high - low)[upright].prod(1), 1e-12)
    corners[upright] = _upright(first, last)
    if len(cut) == len(upright):
        return corners, shares

    cut = np.setdiff1d(cut, upright)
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


def _upright(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.concatenate([low, high], 1)[:, UPRIGHT_CORNERS].reshape(-1, 4, 2)


def corners_within(corners: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Four corners on the image that best stand for the visible part of an object [4, 2], which must have one.

    Clamping would turn the object. These are corners of that part, chosen so that both their outline and the
    smallest rectangle around them, which is what most tools make of four corners, stay close to the part's.
    """
    visible = shapely.MultiPoint(corners).convex_hull & shapely.box(0, 0, *size)
    points = shapely.get_coordinates(shapely.orient_polygons(visible))[:-1]
    if len(points) == 3:
        points = np.vstack([points, (points[0] + points[2]) / 2])
    choices = points[np.array(list(combinations(range(len(points)), 4)))]
    outlines, wanted = shapely.polygons(choices), shapely.oriented_envelope(visible)
    rectangles = shapely.oriented_envelope(outlines)
    overlaps = shapely.area(shapely.intersection(rectangles, wanted)) / shapely.area(shapely.union(rectangles, wanted))
    return choices[(overlaps + shapely.area(outlines) / visible.area).argmax()].clip(0, size)
