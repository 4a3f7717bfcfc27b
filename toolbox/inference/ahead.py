"""Reading while the network works."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def taken_ahead(items: Generator[T, None, None], count: int, room: int, size: Callable[[T], int]) -> Iterator[T]:
    """The same items, taken `count` at a time by another thread. After some that fill the `room`, it waits."""

    def take() -> tuple[deque[T], bool]:
        part: deque[T] = deque()
        for item in islice(items, count):
            part.append(item)
            if sum(map(size, part)) > room:
                return part, False
        return part, True

    with closing(items), ThreadPoolExecutor(1) as reader:
        part, has_room = take()
        while part:
            following = reader.submit(take).result if has_room else take
            while part:
                yield part.popleft()
            part, has_room = following()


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
