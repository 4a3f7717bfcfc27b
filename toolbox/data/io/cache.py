"""Decoded images, kept for as long as there is room."""

import mmap
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from toolbox.memory import memory_bytes

MOST_UNASKED = 2**31  # bytes
SHARE, SHARE_OF_A_COPY = 1 / 8, 1 / 64  # of the memory. Each worker that is not forked has a copy


def _all_or_nothing(size: int, share: float) -> int:
    room = min(share * memory_bytes() / int(os.environ.get("LOCAL_WORLD_SIZE", 1)), MOST_UNASKED)
    return size if size <= room else 0


class PixelCache:
    """For images whose `sizes` [N, 2] are known. Each of the first has a fixed place in at most `limit` bytes.

    Without a `limit`, all have one if they fit in a small share of the memory, and otherwise none.
    Forked workers share the buffer, and need no lock: two that fill one place write the same bytes.
    The images are RGB, or else `bands` of float32.
    """

    def __init__(self, sizes: np.ndarray, limit: float | None, bands: int | None = None) -> None:
        self.bands, self._dtype = bands, np.dtype(np.float32 if bands else np.uint8)
        # Each place starts with a byte that says whether it is filled.
        starts = np.concatenate([[0], np.cumsum(1 + (bands or 3) * self._dtype.itemsize * sizes.prod(1))])
        self._unasked = limit is None
        limit = _all_or_nothing(starts[-1], SHARE) if limit is None else limit
        self.sizes, self._starts = sizes, starts[starts <= limit]
        # Anonymous memory is taken page by page as it is filled, and does not count against /dev/shm.
        self._buffer = np.frombuffer(mmap.mmap(-1, max(int(self._starts[-1]), 1)), np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        limit = _all_or_nothing(self._starts[-1], SHARE_OF_A_COPY) if self._unasked else self._starts[-1]
        return PixelCache, (self.sizes, limit, self.bands)

    def lacks(self, index: int) -> bool:
        """Whether the image has a place that is still empty."""
        return index < len(self._starts) - 1 and not self._buffer[self._starts[index]]

    def get(self, index: int, decode: Callable[[int], np.ndarray]) -> np.ndarray:
        """What is kept comes as a view that cannot be written on."""
        if index >= len(self._starts) - 1:
            return decode(index)
        start, end = self._starts[index : index + 2]
        place = self._buffer[start + 1 : end].view(self._dtype).reshape(*self.sizes[index, ::-1], -1)
        if self.lacks(index):
            place[:] = decode(index)
            self._buffer[start] = 1
        place.flags.writeable = False
        return place
