"""The interface of an assigner, and the loop that bounds its memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from toolbox.models.assigners.assignment import Assignment
from toolbox.structures import Priors, Targets

# Object-prior pairs in hand at once. A CPU wants them in its cache; an accelerator wants few launches.
PAIRS_ON_CPU = 2**20
PAIRS_ON_ACCELERATOR = 2**24


class Assigner(ABC):
    """Implement `assign`. Background inside a crowd or a difficult object is then ignored for you."""

    @abstractmethod
    def assign(self, priors: Priors, targets: Targets, predictions: Any) -> Assignment:
        """`predictions` is the head's output, for assigners that look at it."""

    @torch.no_grad()
    def __call__(self, priors: Priors, targets: Targets, predictions: Any = None) -> Assignment:
        match = self.assign(priors, targets, predictions)
        if not targets.any_ignored:
            return match

        def covers(boxes: Tensor, _: Tensor) -> Tensor:
            return targets.box_type.contains(boxes[:, :, None], priors.centres).float()

        covered = strongest_claims(covers, targets.boxes, targets.ignored, priors)[0] > 0
        return Assignment(targets, match.index, match.positive, match.ignored | (covered & ~match.positive))


def strongest_claims(
    claim: Callable[[Tensor, Tensor], Tensor], boxes: Tensor, valid: Tensor, priors: Priors
) -> tuple[Tensor, Tensor]:
    """Give each prior to the valid object that claims it most strongly, the first of them in a tie.

    `claim(boxes [B, g, D], positions [g])` returns strengths [B, g, N], 0 for no claim. It is
    called on a few objects at a time, so memory does not grow with their number.
    Returns the winning strength and object, both [B, N].
    """
    images, objects = valid.shape
    budget = PAIRS_ON_CPU if boxes.device.type == "cpu" else PAIRS_ON_ACCELERATOR
    step = max(budget // (images * len(priors)), 1)
    best = boxes.new_zeros(images, len(priors))
    owner = torch.zeros_like(best, dtype=torch.long)
    for start in range(0, objects, step):
        stop = min(start + step, objects)
        claims = claim(boxes[:, start:stop], torch.arange(start, stop, device=boxes.device))
        strength, index = claims.mul_(valid[:, start:stop, None]).max(1)
        owner = torch.where(strength > best, index + start, owner)
        best = torch.maximum(best, strength)
    return best, owner
