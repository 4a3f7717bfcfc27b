"""The neck of RTMDet (Lyu et al., 2022), with MMDetection's parameter names."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.layers import BATCH_NORM, SILU, conv_block
from toolbox.models.layers.csp import CSPLayer
from toolbox.registry import NECKS


@NECKS.register_module()
class CSPNeXtPAFPN(nn.Module):
    """Joins the backbone's maps from `start_level` on, first from coarse to fine and then back.

    Each join is as wide as the backbone's map at its level. A last convolution gives all `out_channels`.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        out_channels: int = 256,
        start_level: int = 0,
        num_csp_blocks: int = 3,
        expand_ratio: float = 0.5,
        norm_cfg: Spec | None = BATCH_NORM,
        act_cfg: Spec = SILU,
    ) -> None:
        super().__init__()
        require(0 <= start_level < len(in_channels), f"start_level is from 0 to {len(in_channels) - 1}")
        require(min(out_channels, expand_ratio) > 0, "out_channels and expand_ratio are above 0")
        widths, self.strides = in_channels[start_level:], tuple(in_strides[start_level:])
        require(all(b == 2 * a for a, b in pairwise(self.strides)), "each map's stride must be twice the last one's")
        self.out_channels = (out_channels,) * len(widths)

        conv = partial(conv_block, norm_cfg=norm_cfg, act_cfg=act_cfg)
        join = partial(CSPLayer, conv, blocks=num_csp_blocks, expand_ratio=expand_ratio)
        steps = list(pairwise(widths))
        self.reduce_layers = nn.ModuleList(conv(coarse, fine, 1) for fine, coarse in reversed(steps))
        self.top_down_blocks = nn.ModuleList(join(2 * fine, fine) for fine, _ in reversed(steps))
        self.downsamples = nn.ModuleList(conv(fine, fine, 3, stride=2) for fine, _ in steps)
        self.bottom_up_blocks = nn.ModuleList(join(2 * fine, coarse) for fine, coarse in steps)
        self.out_convs = nn.ModuleList(conv(width, out_channels, 3) for width in widths)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        x, reduced = maps[-1], []
        for reduce, join, finer in zip(self.reduce_layers, self.top_down_blocks, maps[-2::-1], strict=False):
            reduced.append(reduce(x))
            x = join(torch.cat([F.interpolate(reduced[-1], size=finer.shape[2:]), finer], 1))
        joined = [x]
        for shrink, join in zip(self.downsamples, self.bottom_up_blocks, strict=True):
            joined.append(join(torch.cat([shrink(joined[-1]), reduced.pop()], 1)))
        return tuple(conv(x) for conv, x in zip(self.out_convs, joined, strict=True))
