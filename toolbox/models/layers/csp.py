"""The cross-stage partial layer of RTMDet (Lyu et al., 2022), with MMDetection's parameter names."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.models.layers.conv import Conv


class CSPNeXtBlock(nn.Module):
    """A 3x3 convolution, then a 5x5 one on each channel alone, then a 1x1 one."""

    def __init__(self, conv: Conv, channels: int, residual: bool) -> None:
        super().__init__()
        self.residual, self.conv1 = residual, conv(channels, channels, 3)
        wide, mix = conv(channels, channels, 5, groups=channels), conv(channels, channels, 1)
        self.conv2 = nn.Sequential(OrderedDict(depthwise_conv=wide, pointwise_conv=mix))

    def forward(self, x: Tensor) -> Tensor:
        change = self.conv2(self.conv1(x))
        return x + change if self.residual else change


class ChannelAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.fc(x.mean((2, 3), keepdim=True)))


class CSPLayer(nn.Module):
    """Two paths of `expand_ratio` times the width. One goes through the blocks, and the other round them."""

    def __init__(
        self,
        conv: Conv,
        in_channels: int,
        out_channels: int,
        blocks: int,
        expand_ratio: float,
        residual: bool = False,
        attention: bool = False,
    ) -> None:
        super().__init__()
        width = max(int(out_channels * expand_ratio), 1)
        self.main_conv, self.short_conv = conv(in_channels, width, 1), conv(in_channels, width, 1)
        self.blocks = nn.Sequential(*(CSPNeXtBlock(conv, width, residual) for _ in range(blocks)))
        self.attention = ChannelAttention(2 * width) if attention else nn.Identity()
        self.final_conv = conv(2 * width, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        paths = torch.cat([self.blocks(self.main_conv(x)), self.short_conv(x)], 1)
        return self.final_conv(self.attention(paths))
