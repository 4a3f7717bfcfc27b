"""Global average pooling and a linear layer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec
from toolbox.models.averaging import share_of_total
from toolbox.models.heads.dense import SOFTMAX_CROSS_ENTROPY
from toolbox.models.losses.calling import unreduced
from toolbox.registry import HEADS, LOSSES
from toolbox.structures import ClassTargets


class GAPOutput(NamedTuple):
    logits: Tensor  # [B, C]
    features: Tensor  # [B, F, h, w]


@HEADS.register_module()
class GAPHead(nn.Module):
    """Classifies the mean of the last map.

    Pooling and the layer are both linear, so the layer applied to each cell shows where a logit
    comes from: the class activation map (Zhou et al., 2016).
    """

    class_layers = ("fc",)

    def __init__(self, num_classes: int, in_channels: Sequence[int], loss_cls: Spec = SOFTMAX_CROSS_ENTROPY) -> None:
        super().__init__()
        self.fc = nn.Linear(in_channels[-1], num_classes)
        nn.init.normal_(self.fc.weight, std=0.01)
        nn.init.zeros_(self.fc.bias)
        self.loss_cls = LOSSES.build(loss_cls)

    def forward(self, maps: Sequence[Tensor]) -> GAPOutput:
        return GAPOutput(self.fc(maps[-1].mean((2, 3))), maps[-1])

    def loss(self, out: GAPOutput, targets: ClassTargets) -> dict[str, Tensor]:
        labels = targets.labels.unsqueeze(1)
        one_hot = labels == torch.arange(self.fc.out_features, device=labels.device)
        losses = unreduced(self.loss_cls, out.logits.float(), one_hot.float()).view(len(labels), -1)
        return {"loss_cls": (losses * (labels >= 0)).sum() / share_of_total((labels >= 0).sum())}

    def decode(self, out: GAPOutput) -> tuple[Tensor, Tensor]:
        """Probabilities [B, C], and the activation map [B, h, w] of each image's likeliest class."""
        probabilities = out.logits.float().softmax(1)
        weights = self.fc.weight.index_select(0, probabilities.argmax(1))
        return probabilities, torch.einsum("bf,bfhw->bhw", weights.float(), out.features.float())
