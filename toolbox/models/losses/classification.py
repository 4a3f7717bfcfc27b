"""Losses on class logits. Targets have the logits' shape: one-hot, or soft."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import require
from toolbox.registry import LOSSES

LOGITS_IN_CACHE = 2**17


@LOSSES.register_module()
class FocalLoss(nn.Module):
    """Binary cross-entropy that fades for examples already classified well (Lin et al., 2017)."""

    def __init__(
        self, gamma: float = 2.0, alpha: float = 0.25, loss_weight: float = 1.0, use_sigmoid: Literal[True] = True
    ) -> None:
        super().__init__()
        require(gamma >= 0 and 0 <= alpha <= 1, "gamma is 0 or more, and alpha is from 0 to 1")
        self.gamma, self.alpha, self.loss_weight = gamma, alpha, loss_weight

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        # The floor keeps the gradient finite when gamma is below 1.
        miss = (targets - logits.sigmoid()).abs().clamp(min=1e-12)
        balance = (1 - self.alpha) + (2 * self.alpha - 1) * targets
        return (self.loss_weight * balance) * miss**self.gamma * entropy

    def total(self, logits: Tensor, labels: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        """The sum of `forward` over the `counted` rows of `logits` [B, N, C], in a few passes over them.

        The other arguments are [B, N]. The class `labels` learns `targets`, and every other class 0.
        """
        others, own = _OtherClasses.apply(logits, labels.unsqueeze(2), counted.unsqueeze(2), self.gamma)
        return self.loss_weight * (1 - self.alpha) * others + (self(own.squeeze(2), targets) * counted).sum()


class _OtherClasses(torch.autograd.Function):
    """Splits the logits into each row's own, and the sum of p ** gamma * -log(1 - p) over the rest.

    The gradient is worked out with the value, a piece at a time while that is in the cache.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, counted: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
        slopes, total = torch.empty(logits.shape, dtype=logits.dtype, device=logits.device), logits.new_zeros(())
        rows = max(LOGITS_IN_CACHE // logits.shape[2], 1) if logits.is_cpu else logits.numel() + 1
        for x, own, weight, slope in zip(
            *(each.flatten(0, 1).split(rows) for each in (logits, labels, counted, slopes)), strict=True
        ):
            p = x.sigmoid()
            fade, entropy = p.pow(gamma).mul_(weight).scatter_(1, own, 0), F.softplus(x)
            total += entropy.mul_(fade).sum()
            torch.lerp(entropy.mul_(gamma), fade, p, out=slope)
        ctx.save_for_backward(slopes, labels)
        return total, logits.gather(2, labels)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_total: Tensor, of_own: Tensor) -> tuple[Tensor | None, ...]:
        slopes, labels = ctx.saved_tensors
        return (slopes * of_total).scatter_(2, labels, of_own), None, None, None


@LOSSES.register_module()
class QualityFocalLoss(FocalLoss):
    """The focal loss for targets between 0 and 1, with neither end favoured (Li et al., 2020)."""

    def __init__(self, beta: float = 2.0, loss_weight: float = 1.0, use_sigmoid: Literal[True] = True) -> None:
        require(beta >= 0, "beta is 0 or more")
        super().__init__(gamma=beta, alpha=0.5, loss_weight=2 * loss_weight)


@LOSSES.register_module()
class VarifocalLoss(nn.Module):
    """Cross-entropy towards an IoU, weighted by it. Background fades as in the focal loss (Zhang et al., 2021)."""

    def __init__(self, alpha: float = 0.75, gamma: float = 2.0, loss_weight: float = 1.0) -> None:
        super().__init__()
        require(min(alpha, gamma) >= 0, "alpha and gamma are 0 or more")
        self.alpha, self.gamma, self.loss_weight = alpha, gamma, loss_weight

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        weight = targets.where(targets > 0, self.alpha * logits.detach().sigmoid() ** self.gamma)
        return self.loss_weight * weight * F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


@LOSSES.register_module()
class MatchabilityAwareLoss(nn.Module):
    """DEIM's: cross-entropy towards IoU ** `gamma`, in which a poor match counts in full (Huang et al., 2025)."""

    def __init__(self, gamma: float = 1.5, loss_weight: float = 1.0) -> None:
        super().__init__()
        require(gamma > 0, "gamma is above 0")
        self.gamma, self.loss_weight = gamma, loss_weight

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        weight = (logits.detach().sigmoid() ** self.gamma).masked_fill(targets > 0, 1)
        entropy = F.binary_cross_entropy_with_logits(logits, targets**self.gamma, reduction="none")
        return self.loss_weight * weight * entropy


@LOSSES.register_module()
class CrossEntropyLoss(nn.Module):
    """Cross-entropy of each class's own sigmoid or, with `use_sigmoid=False`, of a softmax over them."""

    def __init__(self, use_sigmoid: bool = True, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.use_sigmoid, self.loss_weight = use_sigmoid, loss_weight

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.use_sigmoid:
            return self.loss_weight * F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return -self.loss_weight * targets * logits.log_softmax(-1)
