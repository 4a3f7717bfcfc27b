"""Boxes of either type by their centre and their edges."""

import torch
from torch import Tensor

from toolbox.models.coders.base import to_screen_axes, turned_towards
from toolbox.structures import HORIZONTAL, ROTATED, box_type_of

LEAST_SIDE = 0.01  # of what it was


def centred(boxes: Tensor) -> Tensor:
    """Centre, sides and any angle."""
    if box_type_of(boxes) is ROTATED:
        return boxes
    return torch.cat([HORIZONTAL.centres(boxes), HORIZONTAL.sizes(boxes)], -1)


def uncentred(boxes: Tensor) -> Tensor:
    return boxes if box_type_of(boxes) is ROTATED else HORIZONTAL.from_centres(*boxes.split(2, -1))


def written_like(boxes: Tensor, others: Tensor) -> Tensor:
    """Rotated `boxes` with their sides in the order, and their angle in the range, that are nearest to `others`."""
    return turned_towards(boxes, others[..., 4].detach()) if box_type_of(boxes) is ROTATED else boxes


def places_in(boxes: Tensor, shares: Tensor) -> Tensor:
    """[..., 2]: the points that lie `shares` [..., 2] of a box's sides from its centre, along its own axes."""
    box_type = box_type_of(boxes)
    shift = shares * box_type.sizes(boxes)
    if box_type is ROTATED:
        shift = torch.stack(to_screen_axes(shift[..., 0], shift[..., 1], boxes[..., 4]), -1)
    return box_type.centres(boxes) + shift


def with_edges_moved(boxes: Tensor, moves: Tensor) -> Tensor:
    """The left, top, right and bottom edge move outwards by these shares of the sides. A fifth number is a turn."""
    before, after, turn = moves.split([2, 2, moves.shape[-1] - 4], -1)
    sides = (1 + before + after).clamp(min=LEAST_SIDE) * box_type_of(boxes).sizes(boxes)
    angle = boxes[..., 4:] + turn if turn.shape[-1] else boxes[..., 4:]
    return uncentred(torch.cat([places_in(boxes, (after - before) / 2), sides, angle], -1))


def with_ends_moved(boxes: Tensor, moves: Tensor) -> Tensor:
    """The same, but a turn counts by how far it moves the ends, in widths of the box."""
    sides = box_type_of(boxes).sizes(boxes).clamp(min=2)
    turn = moves[..., 4:] * 2 * sides.amin(-1, keepdim=True) / sides.amax(-1, keepdim=True)
    return with_edges_moved(boxes, torch.cat([moves[..., :4], turn], -1))


def edge_moves(boxes: Tensor, wanted: Tensor) -> Tensor:
    """[..., 4]: the inverse of `with_edges_moved`, but for the turn."""
    box_type, wanted = box_type_of(boxes), written_like(wanted, boxes)
    shift = torch.stack(box_type.offsets(boxes, box_type.centres(wanted)), -1)
    sides = box_type.sizes(boxes).clamp(min=1e-6)
    growth = (box_type.sizes(wanted) - sides) / 2
    return torch.cat([(growth - shift) / sides, (growth + shift) / sides], -1)
