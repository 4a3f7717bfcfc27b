"""Mask R-CNN's mask head (He et al., 2017)."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec
from toolbox.models.branches.base import FieldBranch, Looks, cell_shares, shares_in
from toolbox.models.coders.edges import places_in
from toolbox.models.heads.dense import CROSS_ENTROPY, build_sigmoid_loss
from toolbox.models.losses import unreduced
from toolbox.registry import FIELD_BRANCHES


@FIELD_BRANCHES.register_module()
class MaskBranch(FieldBranch):
    """For each cell of a grid on the box, whether it is of the object.

    Unless it is `class_agnostic`, each class has its own last layer. The Dice loss keeps thin objects from fading.
    """

    def __init__(
        self,
        num_classes: int,
        class_agnostic: bool = True,
        loss_mask: Spec = CROSS_ENTROPY,
        dice_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conv_logits = nn.Conv2d(self.channels, 1 if class_agnostic else num_classes, 1)
        self.class_layers = [] if class_agnostic else ["conv_logits"]
        self.loss_mask, self.dice_weight = build_sigmoid_loss(loss_mask), dice_weight

    def logits(self, looks: Looks) -> Tensor:
        """[P, S * S]. Only the row of each box's own class is computed."""
        rows, layer = looks.labels * bool(self.class_layers), self.conv_logits
        assert layer.bias is not None
        logits = layer.weight.flatten(1)[rows].unsqueeze(1) @ looks.features.flatten(2)
        return logits.squeeze(1).float() + layer.bias[rows].unsqueeze(1)

    def loss(self, looks: Looks, labelled: Tensor, boxes: Tensor) -> Tensor:
        places = places_in(looks.windows.unsqueeze(1), cell_shares(2 * self.side, boxes))
        wanted = F.grid_sample(labelled.unsqueeze(1), 2 * shares_in(boxes, places).unsqueeze(1), align_corners=False)
        logits, wanted = self.logits(looks), wanted.flatten(1)
        chances = logits.sigmoid()
        dice = (chances - wanted).square().sum(1) / ((chances.square() + wanted.square()).sum(1) + 1)
        return unreduced(self.loss_mask, logits, wanted).mean(1) + self.dice_weight * dice

    def decode(self, looks: Looks) -> Tensor:
        return self.logits(looks).sigmoid().unflatten(1, (2 * self.side, 2 * self.side))
