"""The result of assigning a whole batch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from toolbox.structures import Targets


@dataclass(frozen=True)
class Assignment:
    targets: Targets
    index: Tensor  # [B, N]: the object of each prior; where not positive, any valid position in G
    positive: Tensor  # [B, N]
    ignored: Tensor  # [B, N]: neither object nor background

    @property
    def boxes(self) -> Tensor:
        """[B, N, D]"""
        return self.gather(self.targets.boxes)

    def gather(self, per_object: Tensor) -> Tensor:
        """[B, G, ...] -> [B, N, ...], such as one of `targets.fields`."""
        images = torch.arange(len(self.index), device=self.index.device)
        return per_object[images[:, None], self.index]

    def one_hot(self, num_classes: int) -> Tensor:
        """[B, N, C], all zero for background."""
        hot = torch.zeros(*self.index.shape, num_classes, device=self.index.device)
        return hot.scatter_(2, self.gather(self.targets.labels)[..., None], self.positive[..., None].float())

    def count(self, chosen: Tensor) -> Tensor:
        """How many priors are `chosen` [B, N], and at least one for each image, so that empty ones weigh in."""
        each, sizes = chosen.sum(1), self.targets.sizes
        return (each.clamp(min=1) if sizes is None else each.maximum(sizes.amin(1).clamp(max=1))).sum()

    def map(self, function: Callable[[Tensor], Tensor]) -> "Assignment":
        return Assignment(self.targets, function(self.index), function(self.positive), function(self.ignored))

    def positives(self) -> "Positives":
        return Positives(self.positive, compact=self.positive.device.type == "cpu")


class Positives:
    """Picks out P rows that include every positive prior. Multiply what comes of them by `weight` [P].

    A CPU gains by computing on the positives alone. An accelerator would stall while the host
    counted them, so there all rows stay, and the others have weight 0.
    """

    def __init__(self, positive: Tensor, compact: bool) -> None:
        self._shape = positive.shape
        self._rows = positive.nonzero(as_tuple=True) if compact else None
        self.weight = self.of(positive).float()

    def of(self, values: Tensor) -> Tensor:
        """[B, N, ...] -> [P, ...]"""
        return values.flatten(0, 1) if self._rows is None else values[self._rows]

    def of_priors(self, values: Tensor) -> Tensor:
        """[N, ...] -> [P, ...]"""
        return self.of(values.expand(self._shape[0], *values.shape))

    def spread(self, values: Tensor) -> Tensor:
        """[P] -> [B, N], with 0 for the rows that were left out."""
        if self._rows is None:
            return values.view(self._shape)
        return values.new_zeros(self._shape).index_put_(self._rows, values)
