"""The simplest neck."""

from collections.abc import Sequence

from torch import Tensor, nn

from toolbox.arguments import Spec
from toolbox.models.layers import conv_block
from toolbox.registry import NECKS


@NECKS.register_module()
class ChannelMapper(nn.Module):
    """One convolution for each of the backbone's maps, to give them all the same width."""

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        out_channels: int = 256,
        kernel_size: int = 3,
        norm_cfg: Spec | None = None,
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv_block(c, out_channels, kernel_size, norm_cfg=norm_cfg) for c in in_channels)
        self.out_channels, self.strides = (out_channels,) * len(in_channels), tuple(in_strides)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(conv(x) for conv, x in zip(self.convs, maps, strict=True))
