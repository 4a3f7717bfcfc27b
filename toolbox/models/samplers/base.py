"""The interface of a sampler."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from toolbox.models.assigners import Assignment


class Chosen(NamedTuple):
    places: Tensor  # [B, S]: positions among the N priors
    match: Assignment  # [B, S]; where an image had too few priors, the rest are ignored

    @staticmethod
    def of(match: Assignment, places: Tensor, used: Tensor) -> "Chosen":
        index, positive = match.index.gather(1, places), match.positive.gather(1, places)
        return Chosen(places, Assignment(match.targets, index, positive & used, ignored=~used))


class Sampler(ABC):
    """Draw at random from `match.targets.seeds` alone, so that the choice is the same on any number of processes."""

    add_gt_as_proposals: bool = True
    """Whether the objects themselves join the proposals. Anchors are never added to."""

    @abstractmethod
    def __call__(self, match: Assignment) -> Chosen: ...


def take(values: Tensor, places: Tensor) -> Tensor:
    """[B, N, D] at places [B, S] -> [B, S, D]"""
    return torch.gather(values, 1, places.unsqueeze(2).expand(-1, -1, values.shape[2]))
