"""The backbone of RTMDet (Lyu et al., 2022), with MMDetection's parameter names."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.backbones.stages import Stage, Stages
from toolbox.models.layers import BATCH_NORM, SILU, conv_block
from toolbox.models.layers.conv import Conv
from toolbox.models.layers.csp import CSPLayer
from toolbox.registry import BACKBONES

BLOCKS = (3, 6, 6, 3)


class PyramidPooling(nn.Module):
    """The map beside its maxima over windows of 5, 9 and 13 cells."""

    def __init__(self, conv: Conv, channels: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(channels, channels // 2, 1), conv(channels // 2 * 4, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.conv1(x)]
        for _ in range(3):  # each pass widens the window by 4
            maps.append(F.max_pool2d(maps[-1], 5, 1, 2))
        return self.conv2(torch.cat(maps, 1))


@BACKBONES.register_module()
class CSPNeXt(Stages):
    """A stem and four stages, of strides 2 to 32. The factors scale the large model's blocks and channels.

    `frozen_stages` is -1 for none, 0 for the stem, and n for the stem and the first n stages.
    `norm_eval` keeps the statistics of every batch norm fixed. `init_cfg` names pretrained weights.
    """

    def __init__(
        self,
        deepen_factor: float = 1.0,
        widen_factor: float = 1.0,
        expand_ratio: float = 0.5,
        channel_attention: bool = True,
        out_indices: Sequence[int] = (2, 3, 4),
        frozen_stages: int = -1,
        norm_cfg: Spec = BATCH_NORM,
        act_cfg: Spec = SILU,
        norm_eval: bool = False,
        init_cfg: Spec | None = None,
    ) -> None:
        require(min(deepen_factor, expand_ratio) > 0, "deepen_factor and expand_ratio are above 0")
        require(widen_factor >= 1 / 32, "widen_factor is at least 1/32")
        require(-1 <= frozen_stages <= len(BLOCKS), f"frozen_stages is from -1 to {len(BLOCKS)}")
        conv: Conv = partial(conv_block, norm_cfg=norm_cfg, act_cfg=act_cfg)
        half, *widths = (int(32 * 2**step * widen_factor) for step in range(len(BLOCKS) + 2))
        stem = nn.Sequential(conv(3, half, 3, stride=2), conv(half, half, 3), conv(half, widths[0], 3))
        stages: list[Stage] = [("stem", stem, widths[0], 2)]
        for number, blocks in enumerate(BLOCKS, 1):
            width, last = widths[number], number == len(BLOCKS)
            layers = nn.Sequential(conv(widths[number - 1], width, 3, stride=2))
            if last:
                layers.append(PyramidPooling(conv, width))
            depth = max(round(blocks * deepen_factor), 1)
            layers.append(CSPLayer(conv, width, width, depth, expand_ratio, not last, channel_attention))
            stages.append((f"stage{number}", layers, width, 2 ** (number + 1)))
        super().__init__(stages, out_indices, frozen_stages + 1, norm_eval, init_cfg)
