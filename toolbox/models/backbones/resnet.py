"""ResNet (He et al., 2016) and its v1d variant (He et al., 2019), with MMDetection's parameter names."""

import logging
from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.backbones.pretrained import load_weights, pretrained_source, read_weights
from toolbox.models.layers import BATCH_NORM, conv_then_norm, keep_norms_frozen, norm_layer
from toolbox.models.layers.conv import Conv2d
from toolbox.registry import BACKBONES

logger = logging.getLogger(__name__)

BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def _conv(in_channels: int, out_channels: int, size: int, stride: int = 1) -> nn.Conv2d:
    conv = Conv2d(in_channels, out_channels, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


class Block(nn.Module):
    """A residual block of two 3x3 convolutions or, as a bottleneck, of 1x1, 3x3 and 1x1."""

    folds_norms = True

    def __init__(
        self,
        in_channels: int,
        width: int,
        stride: int,
        bottleneck: bool,
        pooled_shortcut: bool,
        norm_cfg: Spec,
        stride_first: bool,
        projects: bool,
    ) -> None:
        super().__init__()
        if bottleneck:
            first, second = (stride, 1) if stride_first else (1, stride)
            convs = [_conv(in_channels, width, 1, first), _conv(width, width, 3, second), _conv(width, 4 * width, 1)]
        else:
            convs = [_conv(in_channels, width, 3, stride), _conv(width, width, 3)]
        self.depth, self.out_channels = len(convs), convs[-1].out_channels
        for number, conv in enumerate(convs, 1):
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", norm_layer(norm_cfg, conv.out_channels))

        self.downsample: Any = None
        if projects or stride != 1 or in_channels != self.out_channels:
            pool = [nn.AvgPool2d(stride, ceil_mode=True, count_include_pad=False)] if pooled_shortcut else []
            project = _conv(in_channels, self.out_channels, 1, 1 if pool else stride)
            self.downsample = nn.Sequential(*pool, project, norm_layer(norm_cfg, self.out_channels))

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x
        if self.downsample is not None:
            *pool, project, norm = self.downsample
            shortcut = conv_then_norm(project, norm, pool[0](x) if pool else x)
        for number in range(1, self.depth + 1):
            x = conv_then_norm(getattr(self, f"conv{number}"), getattr(self, f"bn{number}"), x)
            if number < self.depth:
                x = x.relu_()
        return x.add_(shortcut).relu_()


@BACKBONES.register_module()
class ResNet(nn.Module):
    """ResNet of depth 18, 34, 50, 101 or 152.

    `frozen_stages` is -1 for none, 0 for the stem, and n for the stem and the first n stages.
    `norm_eval` keeps the statistics of every batch norm fixed. `init_cfg` names pretrained weights.
    In the "caffe" `style`, a bottleneck strides in its first convolution and not its second. With
    `first_shortcut`, as in RT-DETR, the first block's shortcut has a convolution even where the widths agree.
    """

    v1d, folds_norms = False, True

    def __init__(
        self,
        depth: Literal[18, 34, 50, 101, 152],
        base_channels: int = 64,
        out_indices: Sequence[int] = (0, 1, 2, 3),
        frozen_stages: int = -1,
        norm_cfg: Spec = BATCH_NORM,
        norm_eval: bool = True,
        style: Literal["pytorch", "caffe"] = "pytorch",
        init_cfg: Spec | None = None,
        first_shortcut: bool = False,
    ) -> None:
        super().__init__()
        require(out_indices and set(out_indices) <= {0, 1, 2, 3}, "out_indices are among 0, 1, 2 and 3")
        require(-1 <= frozen_stages <= 4, "frozen_stages is from -1 to 4")
        require(base_channels >= 2, "base_channels is at least 2")
        self.out_indices, self.norm_eval = sorted(set(out_indices)), norm_eval
        self.pretrained, self.added_shortcut = pretrained_source(init_cfg), first_shortcut and depth < 50

        half = base_channels // 2
        if self.v1d:
            convs = [_conv(3, half, 3, 2), _conv(half, half, 3), _conv(half, base_channels, 3)]
            self.stem = nn.Sequential(*(m for c in convs for m in (c, norm_layer(norm_cfg, c.out_channels), nn.ReLU())))
        else:
            self.conv1, self.bn1 = _conv(3, base_channels, 7, 2), norm_layer(norm_cfg, base_channels)

        # Stages past the last output would get no gradient, which DDP refuses.
        channels = [base_channels]
        for stage, count in enumerate(BLOCKS[depth][: self.out_indices[-1] + 1]):
            blocks, width, in_channels = nn.Sequential(), base_channels * 2**stage, channels[-1]
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                form = depth >= 50, self.v1d, norm_cfg, style == "caffe", first_shortcut and index == 0
                blocks.append(block := Block(in_channels, width, stride, *form))
                in_channels = block.out_channels
                # Each block starts as the identity, which keeps training from scratch stable.
                if (last_norm := getattr(block, f"bn{block.depth}")).weight.requires_grad:
                    nn.init.zeros_(last_norm.weight)
            self.add_module(f"layer{stage + 1}", blocks)
            channels.append(in_channels)
        self.out_channels = tuple(channels[stage + 1] for stage in self.out_indices)
        self.strides = tuple(4 * 2**stage for stage in self.out_indices)

        stage_of = {name: int(name[-1]) if name.startswith("layer") else 0 for name, _ in self.named_children()}
        self.frozen = [name for name, stage in stage_of.items() if stage <= frozen_stages]
        for name in self.frozen:
            self.get_submodule(name).requires_grad_(False)
        self.train()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        # Without gradients a CPU is a quarter faster with channels last. With them it gains nothing.
        detour = bool(self.training and self.frozen and x.is_cpu and x.is_contiguous())
        x = x.contiguous(memory_format=torch.channels_last) if detour else x
        x = self.stem(x) if self.v1d else conv_then_norm(self.conv1, self.bn1, x).relu_()
        x = F.max_pool2d(x, 3, 2, 1)
        maps = []
        for name in (f"layer{stage + 1}" for stage in range(self.out_indices[-1] + 1)):
            x = x.contiguous() if detour and name not in self.frozen else x
            maps.append(x := self.get_submodule(name)(x))
        return tuple(maps[stage] for stage in self.out_indices)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in [self] if self.norm_eval else map(self.get_submodule, self.frozen):
            keep_norms_frozen(part)
        return self

    def init_weights(self) -> None:
        if self.pretrained is None:
            if self.frozen:
                logger.warning("The backbone's frozen stages stay random: it has no pretrained weights.")
            return
        weights = read_weights(self.pretrained)
        if self.v1d:  # timm calls the deep stem conv1, and keeps its last norm outside it
            for old, new in (("conv1.", "stem."), ("bn1.", "stem.7.")):
                weights = {new + k[len(old) :] if k.startswith(old) else k: v for k, v in weights.items()}
        # A deeper ResNet holds every name of a shallower one, so spare blocks are a mismatch too.
        stages, own = tuple(name for name, _ in self.named_children() if name.startswith("layer")), self.state_dict()
        if self.added_shortcut:  # ImageNet's networks lack it, so it starts as the identity
            added = {name: value for name, value in own.items() if name.startswith("layer1.0.downsample.")}
            weights = {name: nn.init.dirac_(each) if each.ndim == 4 else each for name, each in added.items()} | weights
        spare = [name for name in weights if name.startswith(stages) and ".conv" in name and name not in own]
        load_weights(self, weights, self.pretrained, spare)


@BACKBONES.register_module()
class ResNetV1d(ResNet):
    """ResNet with a stem of three 3x3 convolutions, and average pooling in its shortcuts."""

    v1d = True
