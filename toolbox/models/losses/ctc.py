"""Connectionist temporal classification (Graves et al., 2006)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.registry import LOSSES
from toolbox.structures import TextTargets


def text_costs(log_probs: Tensor, frames: Tensor, targets: TextTargets, zero_infinity: bool = False) -> Tensor:
    """[B]: minus the log of each text's probability over all its alignments. `log_probs` is [B, T, C], blank last."""
    # Under `randomness.deterministic`, torch refuses to take this gradient on a GPU.
    device = "cpu" if torch.are_deterministic_algorithms_enabled() else log_probs.device
    return F.ctc_loss(
        log_probs.transpose(0, 1).to(device),
        targets.characters.to(device),
        frames,
        frames.new_tensor(targets.lengths),
        blank=log_probs.shape[2] - 1,
        reduction="none",
        zero_infinity=zero_infinity,
    ).to(log_probs.device)


@LOSSES.register_module()
class CTCLoss(nn.Module):
    """A text that cannot fit its frames costs 0 here. The head counts and reports those."""

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, log_probs: Tensor, frames: Tensor, targets: TextTargets) -> Tensor:
        return self.loss_weight * text_costs(log_probs, frames, targets, zero_infinity=True)
