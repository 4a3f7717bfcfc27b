"""Sampling as in Faster R-CNN (Ren et al., 2015)."""

import torch
from torch import Tensor

from toolbox.arguments import require
from toolbox.models.assigners import Assignment
from toolbox.models.samplers.base import Chosen, Sampler
from toolbox.registry import SAMPLERS
from toolbox.structures import Targets

KEYS = 2**31


@SAMPLERS.register_module()
class RandomSampler(Sampler):
    """`num` priors of each image: positives up to `pos_fraction` of them, and background for the rest."""

    def __init__(self, num: int = 512, pos_fraction: float = 0.25, add_gt_as_proposals: bool = True) -> None:
        require(num * pos_fraction >= 1 and 0 < pos_fraction <= 1, "pos_fraction is at most 1, and at least 1 / num")
        self.num, self.most_positives, self.add_gt_as_proposals = num, int(num * pos_fraction), add_gt_as_proposals

    def __call__(self, match: Assignment) -> Chosen:
        count = match.index.shape[1]
        keys = _shuffled_keys(match.targets, count)
        last_in = keys.where(match.positive, -1).topk(min(self.most_positives, count)).values.amin(1, keepdim=True)
        background = ~match.positive & ~match.ignored
        priority = torch.where(match.positive & (keys >= last_in), keys + KEYS, keys.where(background, -1))
        priority, places = priority.topk(min(self.num, count))
        return Chosen.of(match, places, used=priority >= 0)


def uniform(targets: Targets, count: int) -> Tensor:
    """[B, count] numbers from 0 to 1, from each image's own seed."""
    return _shuffled_keys(targets, count) / KEYS


def _shuffled_keys(targets: Targets, count: int) -> Tensor:
    """[B, count] numbers below `KEYS`, all different within a row.

    A generator would have to be seeded from the host, image by image. Each step of this hash is one to one.
    """
    seeds = targets.labels.new_zeros(len(targets.labels)) if targets.seeds is None else targets.seeds
    keys = torch.arange(count, device=seeds.device) + seeds.unsqueeze(1)
    for odd in (0x2C1B3C6D, 0x297A2D39, 0x1B873593):
        keys = (keys.bitwise_and(KEYS - 1) * odd).bitwise_and_(KEYS - 1)
        keys = keys.bitwise_xor(keys.bitwise_right_shift(15))
    return keys
