"""Boxes as changes to an anchor or a proposal (Girshick et al., 2014)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from toolbox.arguments import require
from toolbox.models.coders.base import AngleVersion, Coder, to_screen_axes, turned_towards, wrapped, written_as
from toolbox.registry import CODERS
from toolbox.structures import HORIZONTAL, ROTATED, BoxType

MAX_LOG_RATIO = math.log(1000 / 16)  # keeps exp() finite, whatever the head predicts
MIN_SIDE = 1e-3  # keeps log() finite on a box of no width


def _deltas(box_type: BoxType, anchors: Tensor, boxes: Tensor) -> list[Tensor]:
    along, across = box_type.offsets(anchors, box_type.centres(boxes))
    width, height = box_type.sizes(anchors).unbind(-1)
    growth = (box_type.sizes(boxes).clamp(min=MIN_SIDE) / box_type.sizes(anchors)).log()
    return [along / width, across / height, *growth.unbind(-1)]


def _grown(side: Tensor, delta: Tensor) -> Tensor:
    return side * delta.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()


@CODERS.register_module()
class DeltaXYWHBBoxCoder(Coder):
    """Shift of the centre over the anchor's size, and log growth of each side, each over its `target_stds`."""

    box_type, code_size, reference = HORIZONTAL, 4, "boxes"

    def __init__(self, target_stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0)) -> None:
        require(len(target_stds) == 4 and min(target_stds) > 0, "target_stds is four numbers above 0")
        self.stds = tuple(target_stds)

    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        deltas = _deltas(HORIZONTAL, reference, boxes)
        return torch.stack([delta / std for delta, std in zip(deltas, self.stds, strict=True)], -1)

    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        dx, dy, dw, dh = (code * std for code, std in zip(codes.float().unbind(-1), self.stds, strict=True))
        width, height = HORIZONTAL.sizes(reference).unbind(-1)
        centres = HORIZONTAL.centres(reference) + torch.stack([dx * width, dy * height], -1)
        return HORIZONTAL.from_centres(centres, torch.stack([_grown(width, dw), _grown(height, dh)], -1))


@CODERS.register_module()
class DeltaXYWHTRBBoxCoder(Coder):
    """Deltas in the anchor's own axes, and a turn in radians.

    Of the ways to write a rotated box, the target is the one that turns the anchor least or, for a
    model from MMRotate without `edge_swap`, that of `angle_version`. Without `proj_xy`, shifts are along x and y.
    """

    box_type, code_size, reference = ROTATED, 5, "boxes"

    def __init__(
        self,
        target_stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0, 1.0),
        angle_version: AngleVersion | None = None,
        proj_xy: bool = True,
    ) -> None:
        require(len(target_stds) == 5 and min(target_stds) > 0, "target_stds is five numbers above 0")
        self.stds, self.angle_version, self.proj_xy = tuple(target_stds), angle_version, proj_xy

    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        version, (place, angle) = self.angle_version, reference.split([4, 1], -1)
        boxes = written_as(boxes, version) if version else turned_towards(boxes, reference[..., 4])
        turn = boxes[..., 4] - reference[..., 4]
        frame = reference if self.proj_xy else torch.cat([place, torch.zeros_like(angle)], -1)
        deltas = [*_deltas(ROTATED, frame, boxes), wrapped(turn, version) if version else turn]
        return torch.stack([delta / std for delta, std in zip(deltas, self.stds, strict=True)], -1)

    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        dx, dy, dw, dh, turn = (code * std for code, std in zip(codes.float().unbind(-1), self.stds, strict=True))
        x, y, width, height, angle = reference.unbind(-1)
        right, down = to_screen_axes(dx * width, dy * height, angle) if self.proj_xy else (dx * width, dy * height)
        return torch.stack([x + right, y + down, _grown(width, dw), _grown(height, dh), angle + turn], -1)
