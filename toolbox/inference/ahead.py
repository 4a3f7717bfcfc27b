"""Reading while the network works."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def read_ahead(read: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
    """`map(read, items)`, by one other thread that is at most `count` items ahead."""
    waiting: deque[Future[R]] = deque()
    reader = ThreadPoolExecutor(1)
    try:
        for item in items:
            waiting.append(reader.submit(read, item))
            if len(waiting) > count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        reader.shutdown(cancel_futures=True)
