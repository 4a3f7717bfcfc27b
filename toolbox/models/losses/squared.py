"""The squared error, with which YOLOv3 learns the sizes of boxes."""

from torch import Tensor, nn

from toolbox.registry import LOSSES


@LOSSES.register_module()
class MSELoss(nn.Module):
    """The squared error."""

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        return self.loss_weight * (predicted - target).square()
