"""True boxes with random errors, for the parts that look at a box which something else has found."""

import torch
from torch import Tensor

from toolbox.models.coders.edges import with_ends_moved
from toolbox.models.samplers.base import take
from toolbox.models.samplers.random import uniform
from toolbox.structures import Targets


def disturbed_objects(
    targets: Targets, wanted: Tensor, count: int, spreads: tuple[float, float], by_class: bool = False
) -> tuple[Tensor, Tensor]:
    """`count` draws from each image, which go round its `wanted` [B, G] objects: positions [B, S], boxes [B, S, D].

    The errors of a box's edges have a deviation within `spreads`, in shares of its sides. `by_class` gives each
    class of an image the same chance, where there are more objects than draws.
    """
    objects, columns = wanted.shape[1], targets.box_type.dim
    noise, order = uniform(targets, (columns + 1) * count + objects).split([(columns + 1) * count, objects], 1)
    if by_class:
        alike = (targets.labels.unsqueeze(2) == targets.labels.unsqueeze(1)) & wanted.unsqueeze(1)
        order = order ** alike.sum(2).clamp(min=1)
    turns = torch.arange(count, device=wanted.device) % wanted.sum(1, keepdim=True).clamp(min=1)
    index = (order + wanted).argsort(1, descending=True).gather(1, turns)
    errors, spread = noise.unflatten(1, (count, -1)).split([columns, 1], 2)
    errors = (2**0.5 * (2 * errors - 1).erfinv()).clamp(-2.5, 2.5) * (spreads[0] + spread * (spreads[1] - spreads[0]))
    return index, with_ends_moved(take(targets.boxes, index), errors)
