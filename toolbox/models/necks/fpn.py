"""The feature pyramid network (Lin et al., 2017)."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.layers import conv_block
from toolbox.registry import NECKS


@NECKS.register_module()
class FPN(nn.Module):
    """Feature pyramid over the backbone's maps from `start_level` on.

    Levels beyond the backbone's, up to `num_outs`, come from strided convolutions on its last
    map ("on_input") or on the pyramid's ("on_output"), or from subsampling (False).
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        out_channels: int = 256,
        num_outs: int | None = None,
        start_level: int = 0,
        add_extra_convs: bool | Literal["on_input", "on_output"] = False,
        relu_before_extra_convs: bool = False,
        norm_cfg: Spec | None = None,
    ) -> None:
        super().__init__()
        require(0 <= start_level < len(in_channels), f"start_level is from 0 to {len(in_channels) - 1}")
        require(out_channels > 0, "out_channels is above 0")
        used = in_channels[start_level:]
        extra = (num_outs or len(used)) - len(used)
        require(extra >= 0, f"num_outs is at least {len(used)}, the backbone's maps from start_level on")
        self.start_level, self.extra_from = start_level, "on_input" if add_extra_convs is True else add_extra_convs
        self.relu_before_extra_convs = relu_before_extra_convs
        self.strides = (*in_strides[start_level:], *(in_strides[-1] * 2 ** (i + 1) for i in range(extra)))
        self.out_channels = (out_channels,) * len(self.strides)

        def conv(channels: int, size: int, stride: int = 1) -> nn.Module:
            block = conv_block(channels, out_channels, size, stride, norm_cfg, act_cfg=None)
            nn.init.xavier_uniform_(block.conv.weight)
            return block

        self.lateral_convs = nn.ModuleList(conv(channels, 1) for channels in used)
        self.fpn_convs = nn.ModuleList(conv(out_channels, 3) for _ in used)
        for index in range(extra if add_extra_convs else 0):
            on_input = index == 0 and self.extra_from == "on_input"
            self.fpn_convs.append(conv(used[-1] if on_input else out_channels, 3, stride=2))

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        merged = [conv(x) for conv, x in zip(self.lateral_convs, maps[self.start_level :], strict=True)]
        for level in reversed(range(len(merged) - 1)):
            merged[level] = merged[level] + F.interpolate(merged[level + 1], size=merged[level].shape[2:])
        outs = [conv(x) for conv, x in zip(self.fpn_convs, merged, strict=False)]
        for level in range(len(merged), len(self.strides)):
            if not self.extra_from:
                outs.append(F.max_pool2d(outs[-1], 1, stride=2))
            elif level == len(merged):
                outs.append(self.fpn_convs[level](maps[-1] if self.extra_from == "on_input" else outs[-1]))
            else:
                outs.append(self.fpn_convs[level](outs[-1].relu() if self.relu_before_extra_convs else outs[-1]))
        return tuple(outs)
