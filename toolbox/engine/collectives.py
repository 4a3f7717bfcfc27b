"""What processes tell each other. With one process, each of these is trivial."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from mmengine.dist import get_rank, get_world_size
from torch import Tensor, nn

from toolbox.errors import ToolboxError

T = TypeVar("T")


def from_rank_zero(action: Callable[[], T]) -> T:
    """Run `action` on rank 0 alone. Every process gets its result, or its `ToolboxError`."""
    if get_world_size() == 1:
        return action()
    outcome: list[Any] = [None]
    if get_rank() == 0:
        try:
            outcome[0] = action()
        except ToolboxError as error:
            outcome[0] = error
    dist.broadcast_object_list(outcome, device=torch.device("cpu"))
    if isinstance(outcome[0], ToolboxError):
        raise outcome[0]
    return outcome[0]


def from_everyone(value: T) -> list[T]:
    """Each process's value, by rank."""
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size()
    dist.all_gather_object(values, value)
    return values


def to_rank_zero(value: T) -> list[T]:
    """Each process's value on rank 0, and nothing elsewhere."""
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size() if get_rank() == 0 else []
    dist.gather_object(value, values or None)
    return values


def first_error(error: ToolboxError | None) -> ToolboxError | None:
    """Any process's reason to stop, so that they all stop at the same step. Cheap when there is none."""
    if get_world_size() == 1:
        return error
    count = torch.tensor(int(error is not None))
    dist.all_reduce(count)
    return next(filter(None, from_everyone(error))) if count else None


def mean_over_processes(values: Tensor) -> Tensor:
    if get_world_size() > 1:
        dist.all_reduce(values)
    return values / get_world_size()


def copy_buffers_from_rank_zero(module: nn.Module) -> None:
    """Live batch norms drift apart between processes, and rank 0's statistics are the ones saved."""
    if get_world_size() > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)
