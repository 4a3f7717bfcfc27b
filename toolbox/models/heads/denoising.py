"""Queries made from the true boxes, which teach a decoder to refine long before matching does (Zhang et al., 2023)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import require
from toolbox.models.assigners import Assignment
from toolbox.models.coders.edges import with_edges_moved
from toolbox.models.samplers import take
from toolbox.models.samplers.random import uniform
from toolbox.structures import Targets


class Noisy(NamedTuple):
    queries: Tensor  # [B, K, C]
    boxes: Tensor  # [B, K, D]
    groups: Tensor  # [K]
    match: Assignment  # [B, K]


class Denoising(nn.Module):
    """A group has two queries for each object: one a little off, which must find it, and one far off, which must not.

    There are as many groups as give `count` of the first kind. From a more crowded image, `count` objects are drawn.
    A share `label_noise` of the queries get a class at random. Angles are left alone.
    """

    def __init__(self, num_classes: int, width: int, count: int, label_noise: float) -> None:
        super().__init__()
        require(0 <= label_noise <= 1, "label_noise is from 0 to 1")
        self.count, self.label_noise, self.embedding = count, label_noise, nn.Embedding(num_classes, width)

    def forward(self, targets: Targets) -> Noisy:
        objects, device = targets.valid.shape[1], targets.valid.device
        each = min(objects, self.count)
        slots = torch.arange(self.count // each * 2 * each, device=device)
        order, noise = uniform(targets, objects + 10 * len(slots)).split([objects, 10 * len(slots)], 1)
        distances, signs, relabel, other = noise.unflatten(1, (-1, 10)).split([4, 4, 1, 1], 2)

        index = (order + targets.valid).topk(each).indices.index_select(1, slots % each)
        valid, far = targets.valid.gather(1, index), slots // each % 2 == 1
        drawn = (other.squeeze(2) * self.embedding.num_embeddings).long().clamp(max=self.embedding.num_embeddings - 1)
        labels = drawn.where(relabel.squeeze(2) < self.label_noise, targets.labels.gather(1, index))
        # Each edge moves by up to half of the box's side or, for the far ones, by half to all of it.
        shifts = (distances + far.unsqueeze(1)) * torch.where(signs < 0.5, 0.5, -0.5)
        boxes = with_edges_moved(take(targets.boxes, index), shifts)
        match = Assignment(targets, index, valid & ~far, ignored=~valid)
        return Noisy(self.embedding(labels) * valid.unsqueeze(2), boxes, slots // (2 * each), match)
