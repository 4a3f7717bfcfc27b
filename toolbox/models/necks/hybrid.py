"""The encoder of RT-DETR (Zhao et al., 2024) and D-FINE (Peng et al., 2025)."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.layers import BATCH_NORM, SILU, conv_block
from toolbox.models.layers.attention import Activation, TransformerLayer, frequencies
from toolbox.models.layers.conv import Conv
from toolbox.registry import NECKS


class RepBlock(nn.Module):
    def __init__(self, conv: Conv, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(width, width, 3, act_cfg=None), conv(width, width, 1, act_cfg=None)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.conv1(x) + self.conv2(x))


class CSPJoin(nn.Module):
    """A path through `depth` blocks, added to one that skips them."""

    def __init__(self, conv: Conv, in_channels: int, out_channels: int, hidden: int, depth: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(in_channels, hidden, 1), conv(in_channels, hidden, 1)
        self.bottlenecks = nn.Sequential(*(RepBlock(conv, hidden) for _ in range(depth)))
        self.conv3 = nn.Identity() if hidden == out_channels else conv(hidden, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(self.bottlenecks(self.conv1(x)) + self.conv2(x))


class ELANJoin(nn.Module):
    """Half of the channels go through two `CSPJoin`s in a row, and the last convolution sees every step."""

    def __init__(self, conv: Conv, in_channels: int, out_channels: int, hidden: int, depth: int) -> None:
        super().__init__()
        half = hidden // 2
        self.conv1, self.conv4 = conv(in_channels, in_channels, 1), conv(in_channels + 2 * half, out_channels, 1)
        self.csp_rep1, self.conv2 = CSPJoin(conv, in_channels // 2, half, half, depth), conv(half, half, 3)
        self.csp_rep2, self.conv3 = CSPJoin(conv, half, half, half, depth), conv(half, half, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        first = self.conv2(self.csp_rep1(x.chunk(2, 1)[1]))
        return self.conv4(torch.cat([x, first, self.conv3(self.csp_rep2(first))], 1))


@NECKS.register_module()
class HybridEncoder(nn.Module):
    """Attention over the coarsest map, then joins of the maps from coarse to fine and back.

    A `join` is RT-DETR's "csp" or D-FINE's "elan". It is `expansion` times as wide inside, and has `depth` blocks.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        out_channels: int = 256,
        start_level: int = 0,
        join: Literal["csp", "elan"] = "csp",
        expansion: float = 1.0,
        depth: int = 3,
        num_layers: int = 1,
        num_heads: int = 8,
        feedforward_channels: int = 1024,
        activation: Activation = "gelu",
        norm_cfg: Spec = BATCH_NORM,
    ) -> None:
        super().__init__()
        require(0 <= start_level < len(in_channels), f"start_level is from 0 to {len(in_channels) - 1}")
        width, hidden = out_channels, int(out_channels * expansion)
        require(width > 0 and width % 4 == 0 and hidden > 1, "out_channels is a multiple of 4, and expansion above 0")
        self.strides = tuple(in_strides[start_level:])
        self.out_channels, steps = (width,) * len(self.strides), range(len(self.strides) - 1)
        conv = partial(conv_block, norm_cfg=norm_cfg, act_cfg=SILU)
        plain = partial(conv, act_cfg=None)

        def shrink() -> nn.Module:
            if join == "csp":
                return conv(width, width, 3, 2)
            return nn.Sequential(plain(width, width, 1), plain(width, width, 3, 2, groups=width))

        joined = partial(CSPJoin if join == "csp" else ELANJoin, conv, 2 * width, width, hidden, depth)
        self.input_proj = nn.ModuleList(plain(channels, width, 1) for channels in in_channels[start_level:])
        self.layers = nn.ModuleList(
            TransformerLayer(width, num_heads, feedforward_channels, activation) for _ in range(num_layers)
        )
        self.lateral_convs = nn.ModuleList((conv if join == "csp" else plain)(width, width, 1) for _ in steps)
        self.downsample_convs = nn.ModuleList(shrink() for _ in steps)
        self.fpn_blocks, self.pan_blocks = (nn.ModuleList(joined() for _ in steps) for _ in range(2))

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        *finer, x = (project(x) for project, x in zip(self.input_proj, maps[-len(self.strides) :], strict=True))
        tokens, places, lateral = x.flatten(2).transpose(1, 2), _places(x), []
        for layer in self.layers:
            tokens = layer(tokens, places)
        x = tokens.transpose(1, 2).unflatten(2, x.shape[2:])
        for conv, join in zip(self.lateral_convs, self.fpn_blocks, strict=True):
            lateral.append(conv(x))
            x = join(torch.cat([F.interpolate(lateral[-1], size=finer[-1].shape[2:]), finer.pop()], 1))
        outs = [x]
        for shrink, join in zip(self.downsample_convs, self.pan_blocks, strict=True):
            outs.append(join(torch.cat([shrink(outs[-1]), lateral.pop()], 1)))
        return tuple(outs)


def _places(x: Tensor) -> Tensor:
    """[H * W, C]: sines and cosines of each cell's row, then of its column."""
    rows, columns = torch.meshgrid(*(torch.arange(side, device=x.device) for side in x.shape[2:]), indexing="ij")
    down, right = (each.reshape(-1, 1) * frequencies(x.shape[1] // 4, x) for each in (rows, columns))
    return torch.cat([down.sin(), down.cos(), right.sin(), right.cos()], 1)
