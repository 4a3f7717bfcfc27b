"""An angle as a class with circular smooth labels (Yang and Yan, 2020)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import require
from toolbox.errors import InputError
from toolbox.models.coders import Coder
from toolbox.registry import CODERS, LOSSES
from toolbox.structures import ROTATED

MIN_BINS = 8
MIN_SIDE = 1e-3  # keeps log() finite on a box of no width
MAX_LOG_RATIO = 6.0  # keeps exp() finite, whatever the head predicts


@CODERS.register_module()
class CircularSmoothLabelCoder(Coder):
    """Shift, log growth of the long and the short side, and logits of the long side's direction in `bins` classes.

    The label is a bell that wraps around the half turn, with a deviation of `radius` bins, so no
    code jumps where an angle does. The decoded angle is the circular mean of the softmax, which
    is finer than a bin and has a gradient.
    """

    box_type, reference = ROTATED, "boxes"

    def __init__(self, bins: int = 36, radius: float = 1.2) -> None:
        require(bins >= MIN_BINS, f"bins is at least {MIN_BINS}")
        require(0.75 <= radius <= bins / 4, "radius is from 0.75, or angles would snap to bins, to a quarter of bins")
        self.bins, self.code_size = bins, 4 + bins
        self.concentration = (bins / (2 * math.pi * radius)) ** 2

    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        unit = _unit(reference)
        width, height, angle = boxes[..., 2:].unbind(-1)
        sides = torch.stack([torch.maximum(width, height), torch.minimum(width, height)], -1).clamp(min=MIN_SIDE)
        direction = torch.where(width >= height, angle, angle + math.pi / 2).unsqueeze(-1)
        bell = self.concentration * ((self._doubled_angles(boxes) - 2 * direction).cos() - 1)
        shift = (boxes[..., :2] - reference[..., :2]) / unit
        return torch.cat([shift, (sides / unit).log(), bell.expand(*shift.shape[:-1], -1)], -1)

    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        unit, turns = _unit(reference), self._doubled_angles(codes)
        shift, growth, logits = codes.float().split([2, 2, self.bins], -1)
        shares = logits.softmax(-1)
        x, y = (shares * turns.cos()).sum(-1, keepdim=True), (shares * turns.sin()).sum(-1, keepdim=True)
        # An even spread has no direction, and at the origin atan2 has no gradient.
        x = torch.where(x.abs() + y.abs() < 1e-4, x + 2e-4, x)
        centres, sides = reference[..., :2] + shift * unit, unit * growth.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
        return torch.cat([centres, sides, (torch.atan2(y, x) / 2).expand_as(centres[..., :1])], -1)

    def _doubled_angles(self, like: Tensor) -> Tensor:
        """A box repeats after half a turn, so its doubled angle lies on a whole circle."""
        return torch.arange(self.bins, device=like.device) * (2 * math.pi / self.bins)


def _unit(reference: Tensor) -> Tensor:
    return (reference[..., 2:3] * reference[..., 3:4]).sqrt()


@LOSSES.register_module()
class CircularSmoothLabelLoss(nn.Module):
    """Smooth-L1 on the shift and sides of a CircularSmoothLabelCoder, and KL divergence on its angle's classes."""

    def __init__(self, beta: float = 1 / 9, angle_weight: float = 0.5, loss_weight: float = 1.0) -> None:
        super().__init__()
        require(min(beta, angle_weight) >= 0, "beta and angle_weight are 0 or more")
        self.beta, self.angle_weight, self.loss_weight = beta, angle_weight, loss_weight

    def forward(self, codes: Tensor, true_codes: Tensor) -> Tensor:
        if codes.shape[-1] < 4 + MIN_BINS:
            raise InputError("CircularSmoothLabelLoss needs bbox_coder=dict(type='CircularSmoothLabelCoder').")
        place = F.smooth_l1_loss(codes[..., :4], true_codes[..., :4], reduction="none", beta=self.beta).sum(-1)
        guess, label = codes[..., 4:].log_softmax(-1), true_codes[..., 4:].log_softmax(-1)
        return self.loss_weight * (place + self.angle_weight * (label.exp() * (label - guess)).sum(-1))
