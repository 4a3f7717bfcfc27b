"""The backbone of D-FINE."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from toolbox.arguments import Spec
from toolbox.models.backbones.timm_backbone import TIMMBackbone
from toolbox.registry import BACKBONES


class ZeroPadded(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.nan_to_num(neginf=0)


@BACKBONES.register_module()
class HGNetV2(TIMMBackbone):
    """timm's HGNetv2. Its stem pools over a border of zeros, as D-FINE's does, where timm's leaves the border out."""

    suits_channels_last = True  # on a CPU too, where narrow and depthwise layers then need no reordering

    def __init__(
        self,
        size: Literal["b0", "b1", "b2", "b3", "b4", "b5", "b6"] = "b0",
        out_indices: Sequence[int] = (0, 1, 2, 3),
        norm_eval: bool = False,
        init_cfg: Spec | None = None,
    ) -> None:
        super().__init__(f"hgnetv2_{size}", False, out_indices, norm_eval, None, init_cfg)
        self.timm_model.stem.pool = nn.Sequential(ZeroPadded(), self.timm_model.stem.pool)
