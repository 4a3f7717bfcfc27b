"""Boxes as distances from a point to their four sides (Tian et al., 2019)."""

import torch
from torch import Tensor

from toolbox.models.coders.base import Coder, to_screen_axes, turned_towards
from toolbox.registry import CODERS
from toolbox.structures import HORIZONTAL, ROTATED, BoxType


def side_distances(box_type: BoxType, points: Tensor, boxes: Tensor) -> Tensor:
    """[..., 4]: left, top, right and bottom in the box's own axes, in strides. Negative outside it."""
    offsets = torch.stack(box_type.offsets(boxes, points), -1)
    half = box_type.sizes(boxes) / 2
    return torch.cat([half + offsets, half - offsets], -1) / points[..., 2:]


@CODERS.register_module()
class DistancePointBBoxCoder(Coder):
    """Distances to the left, top, right and bottom sides, in strides."""

    box_type, code_size, reference = HORIZONTAL, 4, "points"

    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        return side_distances(HORIZONTAL, reference, boxes)

    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        centres, pixels = reference[..., :2], codes.float() * reference[..., 2:]
        return torch.cat([centres - pixels[..., :2], centres + pixels[..., 2:]], -1)


@CODERS.register_module()
class DistanceAnglePointCoder(Coder):
    """Distances to the four sides in the box's own axes, in strides, and its angle in radians."""

    box_type, code_size, reference = ROTATED, 5, "points"

    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        boxes = turned_towards(boxes, 0.0)
        distances = side_distances(ROTATED, reference, boxes)
        return torch.cat([distances, boxes[..., 4:].expand_as(distances[..., :1])], -1)

    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        x, y, stride = reference.unbind(-1)
        *distances, angle = codes.float().unbind(-1)
        left, top, right, bottom = (distance * stride for distance in distances)
        dx, dy = to_screen_axes((right - left) / 2, (bottom - top) / 2, angle)
        return torch.stack(torch.broadcast_tensors(x + dx, y + dy, left + right, top + bottom, angle), -1)
