"""Boxes as shares of their image, which is how detection transformers see them."""

import math

import torch
from torch import Tensor

from toolbox.models.coders.base import Coder
from toolbox.models.coders.edges import centred, uncentred, written_like
from toolbox.registry import CODERS
from toolbox.structures import HORIZONTAL, ROTATED, BoxType

EPS = 1e-5


def units(sizes: Tensor, columns: int) -> Tensor:
    """What 1 stands for in each column of a centred box, in images of `sizes` [..., 2]."""
    return torch.cat([sizes, sizes, torch.full_like(sizes, math.pi)], -1).narrow(-1, 0, columns)


def as_shares(boxes: Tensor, others: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Both, centred and in `units`. Rotated `others` are written the way that is nearest, so equal boxes are equal."""
    unit = units(sizes, boxes.shape[-1])
    first, second = torch.broadcast_tensors(centred(boxes) / unit, centred(written_like(others, boxes)) / unit)
    return first, second


@CODERS.register_module()
class LogitCoder(Coder):
    """How the logits of the centre's and the sides' shares of the image differ from the reference's."""

    box_type: BoxType = HORIZONTAL
    code_size, reference = 4, "framed"

    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        start, end = as_shares(reference[..., :-2], boxes, reference[..., -2:])
        return torch.cat([end[..., :4].logit(EPS) - start[..., :4].logit(EPS), math.pi * (end - start)[..., 4:]], -1)

    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        start, unit = centred(reference[..., :-2]), units(reference[..., -2:], 4)
        moved = ((start[..., :4] / unit).logit(EPS) + codes[..., :4]).sigmoid() * unit
        return uncentred(torch.cat([moved, start[..., 4:] + codes[..., 4:]], -1))


@CODERS.register_module()
class RotatedLogitCoder(LogitCoder):
    """With the turn from the reference, in radians. Weights for horizontal boxes mean the same under it."""

    box_type, code_size = ROTATED, 5
