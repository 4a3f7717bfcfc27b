"""The necks of YOLOv3 and YOLOv3-tiny. Their maps come out coarsest first."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.layers import BATCH_NORM, LEAKY_RELU, conv_block
from toolbox.registry import NECKS


@NECKS.register_module()
class YOLOV3Neck(nn.Module):
    """From the backbone's last map upwards: five convolutions, whose result is enlarged and joined to the next map.

    It uses as many maps as `out_channels` has widths.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        out_channels: Sequence[int] = (512, 256, 128),
        norm_cfg: Spec | None = BATCH_NORM,
        act_cfg: Spec = LEAKY_RELU,
    ) -> None:
        super().__init__()
        require(
            0 < len(out_channels) <= len(in_channels) and min(out_channels) > 0,
            f"out_channels is a width above 0 for each of at most {len(in_channels)} maps, which the backbone gives",
        )
        conv = partial(conv_block, norm_cfg=norm_cfg, act_cfg=act_cfg)
        widths: list[int] = []
        for level, (channels, width) in enumerate(zip(reversed(in_channels), out_channels, strict=False)):
            if level:
                self.add_module(f"conv{level}", conv(widths[-1], width, 1))
                channels += width
            block, channels = self._block(conv, level, channels, width)
            self.add_module(f"detect{level + 1}", block)
            widths.append(channels)
        self.out_channels, self.strides = tuple(widths), tuple(reversed(in_strides))[: len(widths)]

    def _block(self, conv: Callable[..., nn.Module], level: int, channels: int, width: int) -> tuple[nn.Module, int]:
        shapes = [(channels, width, 1), *[(width, 2 * width, 3), (2 * width, width, 1)] * 2]
        return nn.Sequential(OrderedDict((f"conv{n}", conv(*shape)) for n, shape in enumerate(shapes, 1))), width

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        outputs: list[Tensor] = []
        for level, x in enumerate(maps[::-1][: len(self.strides)]):
            if level:
                coarser = self.get_submodule(f"conv{level}")(outputs[-1])
                x = torch.cat([F.interpolate(coarser, size=x.shape[2:]), x], 1)
            outputs.append(self.get_submodule(f"detect{level + 1}")(x))
        return tuple(outputs)


@NECKS.register_module()
class YOLOV3TinyNeck(YOLOV3Neck):
    """One convolution on the coarsest map, and none after a join. The published widths are (256, 128)."""

    def _block(self, conv: Callable[..., nn.Module], level: int, channels: int, width: int) -> tuple[nn.Module, int]:
        return (nn.Identity(), channels) if level else (conv(channels, width, 1), width)
