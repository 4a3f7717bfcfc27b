"""A stopwatch that waits for the device."""

import statistics
import time
from collections.abc import Callable

import torch


def milliseconds(work: Callable[[], object], device: torch.device, calls: int = 9, patience: float = 3.0) -> str:
    """The median of `calls`, or of those that start within `patience` seconds. A first call warms up."""
    times: list[float] = []
    while len(times) < 2 or (len(times) <= calls and sum(times[1:]) < patience):
        started = time.perf_counter()
        work()
        if device.type != "cpu":
            torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - started)
    return f"{1000 * statistics.median(times[1:]):,.1f} ms"
