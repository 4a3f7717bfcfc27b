"""The interface of a single-stage head, and the pieces that such heads share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, parameters_of, place_of, require
from toolbox.errors import InputError
from toolbox.models.assigners import Assignment
from toolbox.models.coders import Coder
from toolbox.models.layers import conv_block
from toolbox.models.layers.conv import Conv2d
from toolbox.models.losses import FocalLoss, unreduced
from toolbox.registry import CODERS, LOSSES
from toolbox.structures import HORIZONTAL, ROTATED, BoxType, Targets

# Every class starts at probability 0.01, or background would swamp the first steps.
RARE = -math.log(99)
CROSS_ENTROPY = {"type": "CrossEntropyLoss"}
SOFTMAX_CROSS_ENTROPY = {"type": "CrossEntropyLoss", "use_sigmoid": False}
L1_LOSS = {"type": "L1Loss"}
DELTA_CODERS = {HORIZONTAL: {"type": "DeltaXYWHBBoxCoder"}, ROTATED: {"type": "DeltaXYWHTRBBoxCoder"}}
DISTANCE_CODERS = {HORIZONTAL: {"type": "DistancePointBBoxCoder"}, ROTATED: {"type": "DistanceAnglePointCoder"}}
MAX_LOG_DISTANCE = 11.0  # keeps exp() finite, whatever the network predicts
FOCAL_LOSS = {"type": "FocalLoss"}


class Candidates(NamedTuple):
    """Everything that a head predicts, before thresholds and NMS."""

    scores: Tensor  # [B, N, C], from 0 to 1
    boxes: Tensor  # [B, N, D], or [B, N, C, D] with a box for each class; in input pixels
    counts: Sequence[int]  # how many of the N are on each level
    fields: Mapping[str, Tensor] = MappingProxyType({})  # each [B, N, ...]; they reach `Detections.fields`
    factors: Tensor | None = None  # [B, N]: they multiply the scores once score_thr and nms_pre have chosen
    branches: Mapping[str, Any] = MappingProxyType({})  # the `Candidates` of a detector's other branches


class DenseHead(nn.Module, ABC):
    """`forward(maps)` returns a NamedTuple, which `loss` and `decode` take.

    If it names them, `forward` also gets `sizes` [B, 2], each image's width and height within its padding, and
    `targets`, which are None unless it is being trained.

    A head's constructor is given whichever of these it names: `num_classes`, `in_channels` and
    `strides` (one per map), `box_type`, `max_objects` (in one image), and `assigner` (built from
    `model.train_cfg.assigner`, or None).
    """

    class_layers: Sequence[str] = ()
    """The layers with an output for each class, anchor by anchor."""

    @abstractmethod
    def loss(self, out: Any, targets: Targets) -> dict[str, Tensor]:
        """Scalars, each divided by a `share_of_total`."""

    @abstractmethod
    def decode(self, out: Any) -> Candidates: ...


def run_head(head: nn.Module, maps: Sequence[Tensor], sizes: Tensor, targets: Targets | None = None) -> Any:
    named = parameters_of(head.forward)[0]
    return head(maps, **{name: value for name, value in (("sizes", sizes), ("targets", targets)) if name in named})


def common_width(in_channels: Sequence[int], feat_channels: int | None) -> int:
    require(len(set(in_channels)) == 1, f"the head needs maps of one width, not {tuple(in_channels)}. Add a neck")
    require(feat_channels is None or feat_channels > 0, "feat_channels is above 0")
    return in_channels[0]


def tower(
    in_channels: Sequence[int], width: int | None, depth: int, norm_cfg: Spec | None, bias: bool = False
) -> tuple[nn.Module, int]:
    """A stack of 3x3 convolutions that all levels share, and the channels that come out of it."""
    channels, layers = common_width(in_channels, width), nn.Sequential()
    for _ in range(depth):
        layers.append(block := conv_block(channels, width or channels, 3, norm_cfg=norm_cfg, bias=bias))
        nn.init.normal_(block.conv.weight, std=0.01)
        channels = block.out_channels
    return layers, channels


def predictor(in_channels: int, out_channels: int, bias: float = 0.0, kernel_size: int = 3) -> nn.Conv2d:
    conv = Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    nn.init.normal_(conv.weight, std=0.01)
    assert conv.bias is not None
    nn.init.constant_(conv.bias, bias)
    return conv


def flatten_levels(maps: Sequence[Tensor], width: int) -> Tensor:
    """Maps [B, A * width, H, W] -> [B, N, width] in the priors' order, as float32 for the geometry to come."""
    return torch.cat([x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, width) for x in maps], 1).float()


def build_coder(spec: Spec, box_type: BoxType, references: Sequence[str]) -> Coder:
    coder = CODERS.build(spec, box_type=box_type)

    def fits(kind: Any) -> bool:
        return getattr(kind, "box_type", None) is box_type and kind.reference in references

    if not fits(coder):
        fitting = " or ".join(name for name in CODERS.names() if fits(CODERS.get(name)))
        raise InputError(
            f"{place_of(spec, 'bbox_coder')}: {spec['type']} does not suit this head with {box_type.name} boxes."
            f" Use {fitting}, or change model.box_type."
        )
    return coder


def box_type_of_coder(spec: Spec, default: BoxType) -> BoxType:
    """For the parts of a two-stage detector, whose boxes need not be of the model's type."""
    return getattr(CODERS.lookup(spec), "box_type", default)


def build_class_loss(spec: Spec) -> nn.Module:
    loss = LOSSES.build(spec)
    if getattr(loss, "compares", "codes") != "codes":
        raise InputError(
            f"{place_of(spec, 'loss')}: {spec['type']} compares boxes, so it goes in loss_bbox."
            " Use a loss such as CrossEntropyLoss here."
        )
    return loss


def build_sigmoid_loss(spec: Spec) -> nn.Module:
    loss = build_class_loss(spec)
    if not getattr(loss, "use_sigmoid", True):
        raise InputError(f"{place_of(spec, 'loss')}: this head has no background class. Set use_sigmoid=True.")
    return loss


def class_loss(loss: nn.Module, logits: Tensor, match: Assignment, quality: Tensor | None = None) -> Tensor:
    """The sum over all classes, and over the priors that are not ignored. A positive learns 1, or its `quality`."""
    wanted = match.positive.float() if quality is None else quality
    if isinstance(loss, FocalLoss) and type(loss).forward is FocalLoss.forward:
        return loss.total(logits, match.gather(match.targets.labels), wanted, ~match.ignored)
    values = unreduced(loss, logits, match.one_hot(logits.shape[2]) * wanted.unsqueeze(2))
    return (values.sum(2) * ~match.ignored).sum()
