"""Boxes as a place within a grid cell and the growth of an anchor (Redmon and Farhadi, 2017)."""

import torch
from torch import Tensor

from toolbox.models.coders.base import Coder
from toolbox.models.coders.delta import MAX_LOG_RATIO, MIN_SIDE
from toolbox.registry import CODERS
from toolbox.structures import HORIZONTAL

MARGIN = 1e-6  # keeps the logit of a centre on the cell's edge finite


@CODERS.register_module()
class YOLOBBoxCoder(Coder):
    """Logits of the centre's place in its cell, and log growth of each side of the anchor.

    A centre outside the cell is encoded as the nearest one inside.
    """

    box_type, code_size, reference = HORIZONTAL, 4, "cells"

    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        centre, side, anchor = reference.split([2, 1, 2], -1)
        place = (HORIZONTAL.centres(boxes) - centre) / side + 0.5
        return torch.cat([place.logit(MARGIN), (HORIZONTAL.sizes(boxes).clamp(min=MIN_SIDE) / anchor).log()], -1)

    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        centre, side, anchor = reference.split([2, 1, 2], -1)
        place, growth = codes.float().split(2, -1)
        sizes = anchor * growth.clamp(max=MAX_LOG_RATIO).exp()
        return HORIZONTAL.from_centres(centre + (place.sigmoid() - 0.5) * side, sizes)
