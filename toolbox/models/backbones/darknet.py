"""The backbones of YOLOv3 and YOLOv3-tiny (Redmon and Farhadi, 2018), with MMDetection's parameter names."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Literal

from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models.backbones.stages import Stage, Stages
from toolbox.models.layers import BATCH_NORM, LEAKY_RELU, SameMaxPool, conv_block
from toolbox.models.layers.conv import Conv
from toolbox.registry import BACKBONES

RESIDUAL_BLOCKS = (1, 2, 8, 8, 4)


class Residual(nn.Module):
    def __init__(self, conv: Conv, channels: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(channels, channels // 2, 1), conv(channels // 2, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(self.conv1(x))


@BACKBONES.register_module()
class Darknet(Stages):
    """Darknet-53: a convolution, then five residual stages of strides 2 to 32.

    `frozen_stages` counts the first convolution as a stage. `norm_eval` keeps the statistics of every batch
    norm fixed. `init_cfg` names pretrained weights.
    """

    def __init__(
        self,
        depth: Literal[53] = 53,
        base_channels: int = 32,
        out_indices: Sequence[int] = (3, 4, 5),
        frozen_stages: int = -1,
        norm_cfg: Spec = BATCH_NORM,
        act_cfg: Spec = LEAKY_RELU,
        norm_eval: bool = True,
        init_cfg: Spec | None = None,
    ) -> None:
        require(base_channels > 0, "base_channels is above 0")
        conv: Conv = partial(conv_block, norm_cfg=norm_cfg, act_cfg=act_cfg)
        stages: list[Stage] = [("conv1", conv(3, base_channels, 3), base_channels, 1)]
        for number, blocks in enumerate(RESIDUAL_BLOCKS, 1):
            width = base_channels * 2**number
            layers = OrderedDict(conv=conv(width // 2, width, 3, stride=2))
            layers.update((f"res{index}", Residual(conv, width)) for index in range(blocks))
            stages.append((f"conv_res_block{number}", nn.Sequential(layers), width, 2**number))
        super().__init__(stages, out_indices, frozen_stages, norm_eval, init_cfg)


@BACKBONES.register_module()
class DarknetTiny(Stages):
    """Seven convolutions with max pooling between them. The last pool keeps the stride at 32.

    Each convolution is a stage. The arguments are those of `Darknet`.
    """

    def __init__(
        self,
        base_channels: int = 16,
        out_indices: Sequence[int] = (4, 6),
        frozen_stages: int = -1,
        norm_cfg: Spec = BATCH_NORM,
        act_cfg: Spec = LEAKY_RELU,
        norm_eval: bool = True,
        init_cfg: Spec | None = None,
    ) -> None:
        require(base_channels > 0, "base_channels is above 0")
        conv: Conv = partial(conv_block, norm_cfg=norm_cfg, act_cfg=act_cfg)
        stages: list[Stage] = [("conv1", conv(3, base_channels, 3), base_channels, 1)]
        for number, stride in enumerate((2, 2, 2, 2, 2, 1), 1):
            width = base_channels * 2**number
            layers = OrderedDict[str, nn.Module](pool=SameMaxPool(2, stride), conv=conv(width // 2, width, 3))
            stages.append((f"stage{number}", nn.Sequential(layers), width, stages[-1][3] * stride))
        super().__init__(stages, out_indices, frozen_stages, norm_eval, init_cfg)
