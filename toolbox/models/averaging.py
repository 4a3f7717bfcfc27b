"""Normalises losses so that the number of processes does not change them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch.distributed as dist
from torch import Tensor

_alone = ContextVar("alone", default=False)


def share_of_total(count: Tensor, at_least: float = 1.0) -> Tensor:
    """What to divide a summed loss by: the total of `count` over all processes, split evenly among them.

    DDP averages gradients, so the result is the loss of the whole batch over the whole count.
    Every process must make the same calls, whether or not its images hold objects.
    """
    total = count.detach().float().clone()
    if _alone.get() or not dist.is_initialized():
        return total.clamp(min=at_least)
    dist.all_reduce(total)
    return total.clamp(min=at_least) / dist.get_world_size()


@contextmanager
def this_process_only() -> Iterator[None]:
    """For validation, where processes do not see the same number of batches."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)
