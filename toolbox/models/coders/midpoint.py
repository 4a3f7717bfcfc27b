"""Rotated boxes by where they touch the horizontal box around them (Xie et al., 2021)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from toolbox.arguments import require
from toolbox.models.coders.base import Coder, turned_towards
from toolbox.models.coders.delta import MIN_SIDE, DeltaXYWHBBoxCoder
from toolbox.registry import CODERS
from toolbox.structures import HORIZONTAL, ROTATED


@CODERS.register_module()
class MidpointOffsetCoder(Coder):
    """Deltas of the enclosing box, then how far the top and the right corner lie from the middle of its sides.

    Six free numbers describe a parallelogram. Its shorter diagonal is stretched to make it a rectangle.
    """

    box_type, code_size, reference = ROTATED, 6, "boxes"

    def __init__(self, target_stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0, 0.5, 0.5)) -> None:
        require(len(target_stds) == 6 and min(target_stds) > 0, "target_stds is six numbers above 0")
        self.extents, self.stds = DeltaXYWHBBoxCoder(target_stds[:4]), tuple(target_stds[4:])

    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        extents = ROTATED.enclosing(boxes)
        extent_width, extent_height = HORIZONTAL.sizes(extents).clamp(min=MIN_SIDE).unbind(-1)
        # From -90 degrees up to and including 0, a box's own right side runs from the top corner to the right one.
        _, _, width, height, angle = turned_towards(boxes, 1e-4 - math.pi / 4).unbind(-1)
        top = (width * angle.cos() + height * angle.sin()) / (2 * extent_width * self.stds[0])
        right = (width * angle.sin() + height * angle.cos()) / (2 * extent_height * self.stds[1])
        deltas = self.extents.encode(ROTATED.enclosing(reference), extents).unbind(-1)
        return torch.stack(torch.broadcast_tensors(*deltas, top, right), -1)

    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        deltas, top, right = codes.float().split([4, 1, 1], -1)
        extents = self.extents.decode(ROTATED.enclosing(reference), deltas)
        width, height = HORIZONTAL.sizes(extents).clamp(min=MIN_SIDE).split(1, -1)
        to_top = torch.cat([(top * self.stds[0]).clamp(-0.5, 0.5) * width, -height / 2], -1)
        to_right = torch.cat([width / 2, (right * self.stds[1]).clamp(-0.5, 0.5) * height], -1)
        radius = torch.maximum(_length(to_top), _length(to_right))
        to_top, to_right = to_top * (radius / _length(to_top)), to_right * (radius / _length(to_right))

        one, other = to_right - to_top, to_right + to_top
        longer = _length(one) >= _length(other)
        long_side, short_side = torch.where(longer, one, other), torch.where(longer, other, one)
        dx, dy = long_side.split(1, -1)  # dx >= 0, so the angle is within a quarter turn of 0
        # An upright box points up and not down, which decides the way round that its features are pooled.
        angle = torch.where(dx > 0, dy, -dy.abs()).atan2(dx)
        return torch.cat([HORIZONTAL.centres(extents), _length(long_side), _length(short_side), angle], -1)


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(-1, keepdim=True) + 1e-12).sqrt()
