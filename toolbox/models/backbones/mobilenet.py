"""MobileNetV4's small convolutional model (Qin et al., 2024)."""

import re
from collections.abc import Sequence

from torch import Tensor, nn

from toolbox.arguments import Spec
from toolbox.models.backbones.pretrained import load_weights, read_weights
from toolbox.models.backbones.stages import Stages
from toolbox.models.layers import BATCH_NORM, RELU, conv_block
from toolbox.registry import BACKBONES

# For each block: the depthwise kernel before the widening and the one after it, or 0 for none, and how much it widens.
STAGE_3 = ((5, 5, 3), (0, 3, 2), (0, 3, 2), (0, 3, 2), (0, 3, 2), (3, 0, 4))
STAGE_4 = ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4))
TIMM_NAMES = {r"^conv_stem": "stem.conv", r"^bn1": "stem.bn", r"\.bn1\.": ".bn.", r"^blocks\.": "stage"}


class UniversalBlock(nn.Module):
    """An inverted residual. It halves the map where it changes the width."""

    def __init__(self, channels: int, width: int, first: int, second: int, ratio: int) -> None:
        super().__init__()
        self.is_residual, wide = channels == width, channels * ratio
        self.dw_start = _conv(channels, channels, first, act_cfg=None, groups=channels) if first else nn.Identity()
        self.pw_exp = _conv(channels, wide, 1)
        self.dw_mid = _conv(wide, wide, second, 1 if self.is_residual else 2, groups=wide) if second else nn.Identity()
        self.pw_proj = _conv(wide, width, 1, act_cfg=None)

    def forward(self, x: Tensor) -> Tensor:
        out = self.pw_proj(self.dw_mid(self.pw_exp(self.dw_start(x))))
        return x + out if self.is_residual else out


@BACKBONES.register_module()
class MobileNetV4(Stages):
    """Index 0 is the stem, of stride 2, and 4 has stride 32. It takes timm's `mobilenetv4_conv_small` weights.

    timm's last layer, of 960 channels, is left out. So is timm, whose import would double the time to a first answer.
    """

    suits_channels_last = True

    def __init__(
        self,
        out_indices: Sequence[int] = (2, 3, 4),
        frozen_stages: int = -1,
        norm_eval: bool = False,
        init_cfg: Spec | None = None,
    ) -> None:
        stages = [
            ("stem", _conv(3, 32, 3, 2), 32, 2),
            ("stage0", nn.Sequential(_conv(32, 32, 3, 2), _conv(32, 32, 1)), 32, 4),
            ("stage1", nn.Sequential(_conv(32, 96, 3, 2), _conv(96, 64, 1)), 64, 8),
            ("stage2", _blocks(64, 96, STAGE_3), 96, 16),
            ("stage3", _blocks(96, 128, STAGE_4), 128, 32),
        ]
        super().__init__(stages, out_indices, frozen_stages, norm_eval, init_cfg)

    def init_weights(self) -> None:
        if self.pretrained is None:
            return super().init_weights()
        weights = read_weights(self.pretrained)
        for pattern, ours in TIMM_NAMES.items():
            weights = {re.sub(pattern, ours, name): value for name, value in weights.items()}
        return load_weights(self, weights, self.pretrained)


def _blocks(channels: int, width: int, table: Sequence[tuple[int, int, int]]) -> nn.Module:
    return nn.Sequential(*(UniversalBlock(width if at else channels, width, *row) for at, row in enumerate(table)))


def _conv(
    channels: int, width: int, size: int, stride: int = 1, act_cfg: Spec | None = RELU, groups: int = 1
) -> nn.Module:
    return conv_block(channels, width, size, stride, BATCH_NORM, act_cfg, groups)
