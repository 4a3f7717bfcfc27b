"""The large selective kernel network (Li et al., 2023)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models.layers import norm_layer
from toolbox.registry import BACKBONES

BATCH_NORM = {"type": "BN"}
FIRST_GAIN = 0.01  # of each residual branch, so that a block starts near the identity


@BACKBONES.register_module()
class LSKNet(nn.Module):
    """Large selective kernels, which choose at each place between a near and a far view.

    Seen from above, what an object is often shows only in its surroundings.
    A stage has `depths` blocks of `embed_dims` channels. The first has stride 4 and each other
    doubles it. The default sizes are those of LSKNet-T. It starts from random weights.
    """

    def __init__(
        self,
        embed_dims: Sequence[int] = (32, 64, 160, 256),
        depths: Sequence[int] = (3, 3, 5, 2),
        mlp_ratios: Sequence[int] = (8, 8, 4, 4),
        norm_cfg: Spec = BATCH_NORM,
    ) -> None:
        super().__init__()
        same_length = len(embed_dims) == len(depths) == len(mlp_ratios) > 0
        require(same_length, "embed_dims, depths and mlp_ratios have a number for each stage")
        require(min(embed_dims) > 1 and min(*depths, *mlp_ratios) > 0, "embed_dims are above 1, and the rest above 0")
        self.stages = nn.ModuleList()
        for before, width, depth, ratio in zip((3, *embed_dims), embed_dims, depths, mlp_ratios, strict=False):
            size, stride = (3, 2) if self.stages else (7, 4)
            self.stages.append(
                nn.Sequential(
                    nn.Conv2d(before, width, size, stride, size // 2, bias=False),
                    norm_layer(norm_cfg, width),
                    *(layer for _ in range(depth) for layer in _block(width, ratio * width, norm_cfg)),
                    norm_layer(norm_cfg, width),
                )
            )
        self.out_channels, self.strides = tuple(embed_dims), tuple(4 * 2**stage for stage in range(len(depths)))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = []
        for stage in self.stages:
            maps.append(x := stage(x))
        return tuple(maps)


def _block(width: int, hidden: int, norm_cfg: Spec) -> list[nn.Module]:
    attention = nn.Conv2d(width, width, 1), nn.GELU(), KernelSelection(width), nn.Conv2d(width, width, 1)
    mixing = nn.Conv2d(width, hidden, 1), _depthwise(hidden, 3), nn.GELU(), nn.Conv2d(hidden, width, 1)
    return [Residual(width, norm_layer(norm_cfg, width), *layers) for layers in (attention, mixing)]


def _depthwise(channels: int, size: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, size, padding=size // 2 * dilation, dilation=dilation, groups=channels)


class Residual(nn.Module):
    def __init__(self, channels: int, *layers: nn.Module) -> None:
        super().__init__()
        self.layers, self.gain = nn.Sequential(*layers), nn.Parameter(torch.full((channels, 1, 1), FIRST_GAIN))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gain * self.layers(x)


class KernelSelection(nn.Module):
    """Gates a map by a blend, chosen cell by cell, of a view 5 cells wide and one 23 cells wide."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.near, self.far = _depthwise(channels, 5), _depthwise(channels, 7, dilation=3)
        self.narrow_near, self.narrow_far = (nn.Conv2d(channels, channels // 2, 1) for _ in range(2))
        self.choose, self.widen = nn.Conv2d(2, 2, 7, padding=3), nn.Conv2d(channels // 2, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        near = self.near(x)
        near, far = self.narrow_near(near), self.narrow_far(self.far(near))
        both = torch.cat([near, far], 1)
        summary = torch.stack([both.mean(1), both.amax(1)], 1)
        for_near, for_far = self.choose(summary).sigmoid().chunk(2, 1)
        return x * self.widen(near * for_near + far * for_far)
