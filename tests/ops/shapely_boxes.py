"""Rotated boxes as shapely sees them, and the pairs of boxes that trouble polygon clippers."""

import math

import numpy as np
import shapely
import torch


def outlines(boxes):
    x, y, w, h, angle = boxes.detach().cpu().double().numpy().T[..., None]
    corners = (w * [-0.5, 0.5, 0.5, -0.5] + 1j * h * [-0.5, -0.5, 0.5, 0.5]) * np.exp(1j * angle) + x + 1j * y
    return shapely.polygons(np.stack([corners.real, corners.imag], -1))


def polygon_iou(a, b, grid_size=None):
    shared = shapely.area(shapely.intersection(a, b, grid_size=grid_size))
    return torch.from_numpy(shared / (shapely.area(a) + shapely.area(b) - shared))


def aligned_iou(a, b):
    # Snapping to a grid is slow, but keeps GEOS robust where edges nearly coincide.
    return polygon_iou(outlines(a), outlines(b), grid_size=1e-10)


def pairwise_iou(a, b):
    a, b = outlines(a), outlines(b)
    i, j = shapely.STRtree(b).query(a)
    iou = torch.zeros(len(a), len(b), dtype=torch.float64)
    iou[i, j] = polygon_iou(a[i], b[j])
    return iou


def random_boxes(count, seed, extent=100):
    unit = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return unit * torch.tensor([extent, extent, 60, 60, 4 * math.pi]) + torch.tensor([0, 0, 1, 1, -2 * math.pi])


def moved(boxes, along=0.0, across=0.0, width=1.0, height=1.0, turn=0.0):
    """Boxes shifted in their own frame and resized, both in units of their sides, and then turned."""
    x, y, w, h, angle = boxes.T
    u, v, cos, sin = along * w, across * h, angle.cos(), angle.sin()
    return torch.stack([x + u * cos - v * sin, y + u * sin + v * cos, w * width, h * height, angle + turn], 1)


PARTNERS = {
    "identical": moved,
    "swapped": lambda a: moved(a, turn=math.pi / 2)[:, [0, 1, 3, 2, 4]],
    "half_turned": lambda a: moved(a, turn=math.pi),
    "crossed": lambda a: moved(a, turn=math.pi / 2),
    "nested": lambda a: moved(a, 0.1, -0.1, 0.5, 0.5),
    "nested_on_three_edges": lambda a: moved(a, 0.25, width=0.5),
    "nested_in_a_corner": lambda a: moved(a, 0.25, 0.25, 0.5, 0.5),
    "end_to_end": lambda a: moved(a, along=1),
    "side_by_side": lambda a: moved(a, across=1),
    "slid_along": lambda a: moved(a, along=0.4),
    "nearly_equal": lambda a: moved(a, 1e-5, -1e-5, turn=1e-6),
    "jittered": lambda a: moved(a, 0.1, 0.2, 1.1, 0.9, 1e-3),
    "askew": lambda a: moved(a, 0.2, -0.3, 0.7, 1.4, 0.6),
}
