"""The distribution focal loss (Li et al., 2020)."""

import torch
from torch import Tensor, nn

from toolbox.arguments import require
from toolbox.errors import InputError
from toolbox.registry import LOSSES


@LOSSES.register_module()
class DistributionFocalLoss(nn.Module):
    """Cross-entropy against the two bins around each target, shared so that their mean is the target.

    It takes logits [..., bins] and targets [...]. A target beyond the bins counts as the nearest one.
    """

    def __init__(self, loss_weight: float = 0.25) -> None:
        super().__init__()
        require(loss_weight >= 0, "loss_weight is 0 or more")
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        if logits.shape[:-1] != targets.shape:
            raise InputError(
                "DistributionFocalLoss takes a distribution for each target. Use it as GFLHead's loss_dfl."
            )
        bins = torch.arange(logits.shape[-1], device=logits.device)
        shares = (1 - (targets.clamp(0, len(bins) - 1).unsqueeze(-1) - bins).abs()).clamp(min=0)
        return -self.loss_weight * (shares * logits.log_softmax(-1)).sum(-1)
