"""How CPU kernels are compiled and spread over threads.

numba's own threading is not used: its OpenMP layer aborts in a process forked after it ran, as data-loader
workers are. Kernels release the GIL instead, and run on ordinary threads.
"""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import torch

# NumPy's error model leaves out the check for division by zero, which would keep loops from using SIMD.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call, and keep the result on disk if there is anywhere to write it."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel. Keep it in the kernel's file, since only changes to that file renew the cache."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def in_parallel(work: Callable[[slice], None], parts: Iterable[slice]) -> None:
    """Call ``work`` on every part, using up to ``torch.get_num_threads()`` threads, this one among them."""
    waiting = deque(parts)

    def drain() -> None:
        while True:
            try:
                part = waiting.popleft()
            except IndexError:
                return
            work(part)

    spare = torch.get_num_threads() - 1
    others = [_pool(os.getpid(), spare).submit(drain) for _ in range(min(spare, len(waiting) - 1))]
    try:
        drain()
    finally:
        waiting.clear()
        for other in others:
            if not other.cancel():
                other.result()


@functools.lru_cache(maxsize=1)
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has a pool of its own."""
    return ThreadPoolExecutor(threads, thread_name_prefix="toolbox-ops")
