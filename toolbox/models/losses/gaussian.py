"""A loss that treats boxes as two-dimensional Gaussians."""

from torch import Tensor, nn

from toolbox.arguments import require
from toolbox.registry import LOSSES
from toolbox.structures import ROTATED, box_type_of

MIN_SIDE = 1e-2  # pixels; a box of no width has no density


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
