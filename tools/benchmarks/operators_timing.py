"""The stopwatch and the RoIAlign step that both sides of operators.py share. It needs only torch."""

import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


def timed(call: Callable[[], Result]) -> tuple[float, Result]:
    """The median seconds of nine calls, or of as many as start within ten seconds, and the last result.

    The first call, which may compile, counts only if there was time for no other.
    """
    times: list[float] = []
    while len(times) < 10 and sum(times) < 10:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times), result


def pool_and_backward(roi_align: Callable[..., Tensor], work: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    features = work["features"].detach().requires_grad_()
    pooled = roi_align(features, work["rois"], 7, 1 / 8, 2)
    torch.autograd.backward(pooled, work["gradient"])
    assert features.grad is not None
    return pooled.detach(), features.grad
