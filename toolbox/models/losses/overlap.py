"""Losses on decoded boxes: their overlap, or how far apart they are as Gaussians."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import require
from toolbox.registry import LOSSES
from toolbox.structures import HORIZONTAL, ROTATED, BoxType, box_type_of

EPS = 1e-6
MIN_SIDE = 1e-2  # pixels; a box of no width has no density
OVERLAP_LOSSES = {
    HORIZONTAL: {"type": "GIoULoss", "loss_weight": 2.0},
    ROTATED: {"type": "RotatedIoULoss", "mode": "linear", "loss_weight": 2.0},
}
"""The default for each box type."""


def _iou(a: Tensor, b: Tensor) -> Tensor:
    return box_type_of(a).overlaps(a, b, aligned=True)


@LOSSES.register_module(name=["IoULoss", "RotatedIoULoss"])
class IoULoss(nn.Module):
    """-log(IoU), 1 - IoU or 1 - IoU squared, for either box type."""

    compares = "boxes"

    def __init__(self, mode: Literal["log", "linear", "square"] = "log", loss_weight: float = 1.0) -> None:
        super().__init__()
        self.mode, self.loss_weight = mode, loss_weight

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        return self._of(_iou(predicted, target))

    def pairwise(self, predicted: Tensor, target: Tensor) -> Tensor:
        """[N, G], without a gradient, and far faster than by broadcasting."""
        return self._of(box_type_of(target).overlaps(predicted, target))

    def _of(self, iou: Tensor) -> Tensor:
        if self.mode == "log":
            return -self.loss_weight * iou.clamp(min=EPS).log()
        return self.loss_weight * (1 - (iou if self.mode == "linear" else iou.square()))


@LOSSES.register_module()
class GIoULoss(nn.Module):
    """1 - generalised IoU, which also pulls disjoint horizontal boxes together (Rezatofighi et al., 2019)."""

    compares = "boxes"

    def __init__(self, loss_weight: float = 1.0, box_type: BoxType = HORIZONTAL) -> None:
        super().__init__()
        require(box_type is HORIZONTAL, "GIoULoss is for horizontal boxes. Use RotatedIoULoss or KLDLoss")
        self.loss_weight = loss_weight

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        predicted, target = predicted.float(), target.float()
        low, high = torch.minimum(predicted, target), torch.maximum(predicted, target)
        shared = _area((low[..., 2:] - high[..., :2]).clamp(min=0))
        union = (_area(HORIZONTAL.sizes(predicted)) + _area(HORIZONTAL.sizes(target)) - shared).clamp(min=EPS)
        hull = _area(high[..., 2:] - low[..., :2]).clamp(min=EPS)
        return self.loss_weight * (2 - shared / union - union / hull)


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]  # the gradient of prod() asks the host whether any factor is 0


@LOSSES.register_module()
class IoUSmoothL1Loss(nn.Module):
    """The value of -log(IoU) with the direction of smooth-L1 (Yang et al., 2019).

    A right box written with its sides swapped is far off in its code, yet costs nothing.
    """

    compares = "both"

    def __init__(self, beta: float = 1 / 9, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.beta, self.loss_weight = beta, loss_weight

    def forward(self, codes: Tensor, true_codes: Tensor, boxes: Tensor, true_boxes: Tensor) -> Tensor:
        error = F.smooth_l1_loss(codes.float(), true_codes.float(), reduction="none", beta=self.beta).sum(-1)
        with torch.no_grad():
            scale = -_iou(boxes, true_boxes).clamp(min=EPS).log() / error.clamp(min=1e-4)
        return self.loss_weight * error * scale


@LOSSES.register_module()
class KLDLoss(nn.Module):
    """1 - 1 / (tau + log(1 + D)), with D the Kullback-Leibler divergence of the boxes (Yang et al., 2021).

    A box is a Gaussian whose deviations are half its sides, so the way it is written does not
    matter, and disjoint boxes still attract. With `sqrt`, D is replaced by its root.
    """

    compares = "boxes"

    def __init__(self, tau: float = 1.0, sqrt: bool = False, loss_weight: float = 1.0) -> None:
        super().__init__()
        require(tau >= 1, "tau is at least 1")
        self.tau, self.sqrt, self.loss_weight = tau, sqrt, loss_weight

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        predicted, target = predicted.float(), target.float()
        box_type = box_type_of(target)
        w, h = (box_type.sizes(predicted).clamp(min=MIN_SIDE) / 2).square().unbind(-1)  # variances
        true_w, true_h = (box_type.sizes(target).clamp(min=MIN_SIDE) / 2).square().unbind(-1)
        along, across = box_type.offsets(target, box_type.centres(predicted))
        turned = (predicted[..., 4] - target[..., 4]).sin().square() if box_type is ROTATED else 0.0

        shift = along.square() / true_w + across.square() / true_h
        trace = (1 - turned) * (w / true_w + h / true_h) + turned * (h / true_w + w / true_h)
        divergence = ((shift + trace - (w / true_w).log() - (h / true_h).log()) / 2 - 1).clamp(min=1e-7)
        return self.loss_weight * (1 - 1 / (self.tau + (divergence.sqrt() if self.sqrt else divergence).log1p()))
