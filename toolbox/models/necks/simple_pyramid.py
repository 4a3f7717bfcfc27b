"""A pyramid from the one map of a plain vision transformer (Li et al., 2022)."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.layers import SILU, conv_block
from toolbox.registry import NECKS

GROUP_NORM = {"type": "GN", "num_groups": 8}


@NECKS.register_module()
class SimplePyramid(nn.Module):
    """`num_outs` levels, from half the stride of the backbone's last map upwards.

    Each token says what is in each quarter of its patch. A backbone's map of that finer stride is added, if it has
    one.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        out_channels: int = 256,
        num_outs: int = 4,
        norm_cfg: Spec = GROUP_NORM,
    ) -> None:
        super().__init__()
        require(num_outs >= 2 and out_channels > 0, "num_outs is 2 or more, and out_channels above 0")
        self.strides = tuple(in_strides[-1] // 2 * 2**level for level in range(num_outs))
        self.out_channels = (out_channels,) * num_outs
        self.finer = list(in_strides).index(self.strides[0]) if self.strides[0] in in_strides else None

        def conv(channels: int, width: int, size: int, stride: int = 1) -> nn.Module:
            return conv_block(channels, width, size, stride, norm_cfg, SILU)

        self.reduce = conv(in_channels[-1], 2 * out_channels, 1)
        self.quarters, self.whole = conv(2 * out_channels, 4 * out_channels, 1), conv(2 * out_channels, out_channels, 3)
        self.lateral = None if self.finer is None else conv(in_channels[self.finer], out_channels, 1)
        self.smooth = conv(out_channels, out_channels, 3)
        self.coarser = nn.ModuleList(conv(out_channels, out_channels, 3, 2) for _ in range(num_outs - 2))

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        tokens = self.reduce(maps[-1])
        tokens = tokens.contiguous() if self.training and tokens.is_cpu else tokens  # gradients are faster so
        fine = F.pixel_shuffle(self.quarters(tokens), 2)
        if self.lateral is not None and self.finer is not None:
            finer = self.lateral(maps[self.finer])
            fine = fine.narrow(2, 0, finer.shape[2]).narrow(3, 0, finer.shape[3]) + finer
        outs = [self.smooth(fine), self.whole(tokens)]
        for conv in self.coarser:
            outs.append(conv(outs[-1]))
        return tuple(outs)
