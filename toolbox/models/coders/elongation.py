"""Rotated boxes without an angle to regress."""

import torch
from torch import Tensor

from toolbox.models.coders.base import Coder
from toolbox.models.coders.delta import MAX_LOG_RATIO, MIN_SIDE
from toolbox.registry import CODERS
from toolbox.structures import ROTATED

SHIFT_UNIT = 0.25  # of the anchor's size


@CODERS.register_module()
class ElongationCoder(Coder):
    """Shift, log growth, and a vector of length log(w / h) that points at twice the angle.

    Every box has one code, and like boxes have like codes. An angle jumps at the end of its range
    and when sides swap, which takes a network thousands of steps to learn; this it learns in
    hundreds. The price is that a square has no angle.
    """

    box_type, code_size, reference = ROTATED, 5, "boxes"

    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        unit = (reference[..., 2] * reference[..., 3]).sqrt()
        dx, dy = (boxes[..., :2] - reference[..., :2]).unbind(-1)
        log_width, log_height = boxes[..., 2:4].clamp(min=MIN_SIDE).log().unbind(-1)
        growth, length, turn = (log_width + log_height) / 2 - unit.log(), log_width - log_height, 2 * boxes[..., 4]
        codes = dx / (SHIFT_UNIT * unit), dy / (SHIFT_UNIT * unit), growth, length * turn.cos(), length * turn.sin()
        return torch.stack(torch.broadcast_tensors(*codes), -1)

    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        unit = (reference[..., 2] * reference[..., 3]).sqrt()
        dx, dy, growth, along, across = codes.float().unbind(-1)
        # At the origin, neither the length nor the direction has a gradient.
        along = torch.where(along.abs() + across.abs() < 1e-4, along + 2e-4, along)
        size = unit * growth.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
        stretch = ((along.square() + across.square()).sqrt() / 2).clamp(max=MAX_LOG_RATIO).exp()
        x, y = reference[..., 0] + dx * SHIFT_UNIT * unit, reference[..., 1] + dy * SHIFT_UNIT * unit
        box = x, y, size * stretch, size / stretch, torch.atan2(across, along) / 2
        return torch.stack(torch.broadcast_tensors(*box), -1)
