"""The bidirectional feature pyramid of EfficientDet (Tan et al., 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.layers import conv_block
from toolbox.registry import NECKS

GROUP_NORM = {"type": "GN", "num_groups": 8}


@NECKS.register_module()
class BiFPN(nn.Module):
    """`num_stages` passes down and then up the pyramid, in which each node learns how to weigh its inputs.

    It takes the backbone's maps from `start_level` on, and adds levels up to `num_outs` by pooling.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        out_channels: int = 64,
        num_outs: int | None = None,
        start_level: int = 0,
        num_stages: int = 3,
        norm_cfg: Spec | None = GROUP_NORM,
    ) -> None:
        super().__init__()
        require(0 <= start_level < len(in_channels), f"start_level is from 0 to {len(in_channels) - 1}")
        require(min(out_channels, num_stages) > 0, "out_channels and num_stages are above 0")
        used = in_channels[start_level:]
        levels = len(used) if num_outs is None else num_outs
        require(levels >= max(len(used), 2), f"num_outs is at least {max(len(used), 2)}")
        self.start_level = start_level
        self.strides = tuple(in_strides[start_level] * 2**level for level in range(levels))
        self.out_channels = (out_channels,) * levels
        require(
            self.strides[: len(used)] == tuple(in_strides[start_level:]),
            f"each of the backbone's strides must be twice the last, not {tuple(in_strides)}",
        )
        self.lateral_convs = nn.ModuleList(conv_block(c, out_channels, 1, 1, norm_cfg, act_cfg=None) for c in used)
        self.stages = nn.Sequential(*(Stage(levels, out_channels, norm_cfg) for _ in range(num_stages)))

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [conv(x) for conv, x in zip(self.lateral_convs, maps[self.start_level :], strict=True)]
        while len(levels) < len(self.strides):
            levels.append(halved(levels[-1]))
        return tuple(self.stages(levels))


class Stage(nn.Module):
    """On the way up, the inner levels also see the stage's own input."""

    def __init__(self, levels: int, channels: int, norm_cfg: Spec | None) -> None:
        super().__init__()
        self.down = nn.ModuleList(Fusion(2, channels, norm_cfg) for _ in range(levels - 1))
        self.up = nn.ModuleList(
            Fusion(3 if level < levels - 1 else 2, channels, norm_cfg) for level in range(1, levels)
        )

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        maps, top = list(inputs), len(inputs) - 1
        for level in reversed(range(top)):
            maps[level] = self.down[level](maps[level], F.interpolate(maps[level + 1], size=maps[level].shape[2:]))
        for level, fusion in enumerate(self.up, 1):
            skip = [inputs[level]] if level < top else []
            maps[level] = fusion(maps[level], halved(maps[level - 1]), *skip)
        return maps


class Fusion(nn.Module):
    """A weighted mean of maps, then a separable convolution."""

    def __init__(self, inputs: int, channels: int, norm_cfg: Spec | None) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(inputs))
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.pointwise = conv_block(channels, channels, 1, 1, norm_cfg, act_cfg=None)

    def forward(self, *maps: Tensor) -> Tensor:
        weights = self.weights.relu()
        first, *others = (x * share for x, share in zip(maps, (weights / (weights.sum() + 1e-4)).unbind(), strict=True))
        return self.pointwise(self.depthwise(F.silu(sum(others, first))))


def halved(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 3, stride=2, padding=1)
