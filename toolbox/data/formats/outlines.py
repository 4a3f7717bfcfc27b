"""Boxes as files give them, turned into four corners in order around the outline."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import cos, radians, sin
from os.path import basename

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.errors import first_few

logger = logging.getLogger(__name__)

UPRIGHT_CORNERS = [0, 1, 2, 1, 2, 3, 0, 3]
"""Indices into x1, y1, x2, y2 that give the four corners."""


def upright_corners(box: Sequence[float]) -> list[float]:
    """x1, y1, x2, y2 -> 8 numbers."""
    return [box[index] for index in UPRIGHT_CORNERS]


def centred_corners(cx: float, cy: float, width: float, height: float) -> list[float]:
    return upright_corners([cx - width / 2, cy - height / 2, cx + width / 2, cy + height / 2])


def corners_around(points: Sequence[float]) -> list[float]:
    """x, y, x, y and so on -> the 8 numbers of the upright box around them."""
    xs, ys = points[0::2], points[1::2]
    return upright_corners([min(xs), min(ys), max(xs), max(ys)])


def without_closing_point(points: list[float]) -> list[float]:
    """Some tools end a polygon with its first point."""
    return points[:-2] if len(points) > 4 and points[:2] == points[-2:] else points


def polygon_column(
    polygons: Mapping[int, Sequence[float]], objects: int, boxes: Mapping[int, Sequence[float]] | None = None
) -> np.ndarray | None:
    """`Annotations.polygons`, from the points of those objects whose corners are `corners_around` them, or `boxes`."""
    if not polygons:
        return None
    column = np.full(objects, None)
    for index, numbers in polygons.items():
        points = np.reshape(numbers, (-1, 2))
        around = np.reshape((boxes or {}).get(index, numbers), (-1, 2))
        if (extent := np.ptp(around, axis=0)).all():
            column[index] = (points - around.min(0)) / extent
    return column


def rotated_corners(cx: float, cy: float, width: float, height: float, angle: float) -> list[float]:
    """8 numbers. The angle is in radians, positive clockwise on screen."""
    corners = []
    for along, across in ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)):
        x, y = along * width, across * height
        corners += [cx + x * cos(angle) - y * sin(angle), cy + x * sin(angle) + y * cos(angle)]
    return corners


def turned_corners(box: Sequence[float], degrees: float) -> list[float]:
    """x1, y1, x2, y2, turned clockwise about its centre as CVAT does -> 8 numbers."""
    left, top, right, bottom = box
    return rotated_corners((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, radians(degrees))


def repair_outlines(annotations: Annotations) -> Annotations:
    """Mend inverted boxes and quadrilaterals whose sides cross, and log how many there were."""
    corners = annotations.corners
    if annotations.oriented:
        sides = np.roll(corners, -1, 1) - corners
        following = np.roll(sides, -1, 1)
        turns = sides[..., 0] * following[..., 1] - sides[..., 1] * following[..., 0]  # [M, 4]
        faulty = ((turns > 0).sum(1) == 2) & ((turns < 0).sum(1) == 2)
        spokes = corners[faulty] - corners[faulty].mean(1, keepdims=True)
        order = np.arctan2(spokes[..., 1], spokes[..., 0]).argsort(1)
        mended = np.take_along_axis(corners[faulty], order[..., None], 1)
        finding = "had sides that cross, so their corners were put in order"
    else:
        faulty = (corners[:, 0] > corners[:, 2]).any(1)
        boxes = np.concatenate([corners[faulty].min(1), corners[faulty].max(1)], 1)
        mended = boxes[:, UPRIGHT_CORNERS].reshape(-1, 4, 2)
        finding = "were inverted (a negative width or height), so their edges were swapped"
    if not faulty.any():
        return annotations
    images = first_few(map(basename, annotations.paths[np.unique(annotations.owners[faulty])]))
    logger.warning("%s: %d box(es) %s, in %s.", annotations.source, faulty.sum(), finding, images)
    corners = corners.copy()
    corners[faulty] = mended
    return replace(annotations, corners=corners)
