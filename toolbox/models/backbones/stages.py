"""A backbone that is a row of named stages."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models.backbones.pretrained import load_pretrained, pretrained_source
from toolbox.models.layers import keep_norms_frozen

Stage = tuple[str, nn.Module, int, int]  # name, layers, channels and stride


class Stages(nn.Module):
    """Stages in a row. The first `frozen_stages` of them do not learn."""

    def __init__(
        self,
        stages: Sequence[Stage],
        out_indices: Sequence[int],
        frozen_stages: int,
        norm_eval: bool,
        init_cfg: Spec | None,
    ) -> None:
        super().__init__()
        count = len(stages)
        require(out_indices and set(out_indices) <= set(range(count)), f"out_indices are from 0 to {count - 1}")
        require(-1 <= frozen_stages <= count, f"frozen_stages is from -1 to {count}")
        self.out_indices, self.frozen_stages = sorted(set(out_indices)), max(frozen_stages, 0)
        self.norm_eval, self.pretrained = norm_eval, pretrained_source(init_cfg)
        # Stages past the last output would get no gradient, which DDP refuses.
        for index, (name, layers, _, _) in enumerate(stages[: self.out_indices[-1] + 1]):
            self.add_module(name, layers.requires_grad_(index >= self.frozen_stages))
        self.out_channels, self.strides = zip(*(stages[index][2:] for index in self.out_indices), strict=True)
        self.train()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = []
        for index, stage in enumerate(self.children()):
            x = stage(x)
            if index in self.out_indices:
                maps.append(x)
        return tuple(maps)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for stage in list(self.children())[: None if self.norm_eval else self.frozen_stages]:
            keep_norms_frozen(stage)
        return self

    def init_weights(self) -> None:
        load_pretrained(self, self.pretrained)
