"""Conversions between rotated boxes and polygons."""

import math

import torch
from torch import Tensor

from toolbox.ops.inputs import check_shape, working_dtype

# The last float32 below pi/2. The nearest one lies above, so rounding would push an angle out of range.
_STEEPEST_ANGLE = 1.570796251296997


def rbox_to_polygon(boxes: Tensor) -> Tensor:
    """Corners ``[..., 4, 2]`` of boxes ``[..., 5]``: clockwise on screen, from the top left at angle 0."""
    check_shape("boxes", boxes, "...", 5)
    boxes = boxes.to(working_dtype(boxes))
    centre, width, height, angle = boxes.split([2, 1, 1, 1], dim=-1)
    cos, sin = angle.cos(), angle.sin()
    along = torch.cat([cos, sin], dim=-1) * (width / 2)
    across = torch.cat([-sin, cos], dim=-1) * (height / 2)
    offsets = torch.stack([-along - across, along - across, along + across, across - along], dim=-2)
    return centre.unsqueeze(-2) + offsets


def canonical_rbox(boxes: Tensor) -> Tensor:
    """The same rectangles ``[..., 5]``, written with ``w >= h`` and an angle in [-pi/2, pi/2)."""
    check_shape("boxes", boxes, "...", 5)
    x, y, width, height, angle = boxes.to(working_dtype(boxes)).unbind(-1)
    tall = width < height
    angle = torch.where(tall, angle + math.pi / 2, angle)
    wrapped = angle - math.pi * torch.floor(angle / math.pi + 0.5)
    wrapped = wrapped.clamp(-_STEEPEST_ANGLE, _STEEPEST_ANGLE)
    angle = torch.where(angle.abs() <= _STEEPEST_ANGLE, angle, wrapped)
    return torch.stack([x, y, torch.where(tall, height, width), torch.where(tall, width, height), angle], -1)


def polygon_to_rbox(points: Tensor) -> Tensor:
    """The canonical box ``[..., 5]`` of least area around each set of points ``[..., K, 2]``.

    Points may come in any order, and may repeat or lie on a line. Time and memory grow as K squared.
    """
    check_shape("points", points, "...", "K", 2)
    dtype = working_dtype(points)
    if points.shape[:-2].numel() == 0:
        return points.new_zeros((*points.shape[:-2], 5), dtype=dtype)
    if points.shape[-2] == 0:
        raise ValueError(f"A polygon needs at least one point, but points has shape {list(points.shape)}.")
    points = points.to(dtype)
    origin = points[..., :1, :]
    points = points - origin

    # The smallest rectangle has a side along an edge of the convex hull, so try each: [..., edge, point].
    angle = _hull_edge_angles(points.detach())
    cos, sin = angle.cos(), angle.sin()
    x, y = points.unsqueeze(-3).unbind(-1)
    along = x * cos.unsqueeze(-1) + y * sin.unsqueeze(-1)
    across = y * cos.unsqueeze(-1) - x * sin.unsqueeze(-1)
    left, right, top, bottom = along.amin(-1), along.amax(-1), across.amin(-1), across.amax(-1)
    u, v, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    centre = origin + torch.stack([u * cos - v * sin, u * sin + v * cos], dim=-1)
    candidates = torch.cat([centre, torch.stack([width, height, angle], dim=-1)], dim=-1)
    best = (width * height).argmin(-1)
    return canonical_rbox(candidates.take_along_dim(best[..., None, None], dim=-2).squeeze(-2))


def _hull_edge_angles(points: Tensor) -> Tensor:
    """An angle ``[..., K]`` per point, modulo a quarter turn, among which are those of all hull edges.

    Seen from a vertex of the hull, the next vertex is the point that lies furthest round from the centroid.
    Interior points yield some other direction, which does no harm.
    """
    rays = points.unsqueeze(-3) - points.unsqueeze(-2)  # [..., from, to, 2]
    x, y = rays.unbind(-1)
    inward_x, inward_y = x.mean(-1, keepdim=True), y.mean(-1, keepdim=True)
    turn = torch.atan2(inward_x * y - inward_y * x, inward_x * x + inward_y * y)
    following = turn.masked_fill((x == 0) & (y == 0), -math.inf).argmax(-1, keepdim=True)
    angle = torch.atan2(y.gather(-1, following), x.gather(-1, following)).squeeze(-1)
    return angle - math.pi / 2 * torch.round(angle / (math.pi / 2))
