"""A lock that the operating system releases when its process ends, however it ends."""

import errno
import logging
import os
import sys
import time
from pathlib import Path

logger = logging.getLogger(__name__)

# POSIX locks belong to a process. That keeps forked workers from holding on to a dead trainer's
# lock, but it also means that a process must keep track of its own.
_held: set[Path] = set()


class Lock:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._descriptor: int | None = None

    def acquire(self, wait: float = 1.0) -> bool:
        """Waits only long enough for a process that was just killed, or one asking `is_held`, to let go."""
        if self.path in _held:
            return False
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        deadline = time.monotonic() + wait
        while not _try_to_lock(descriptor, self.path):
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return False
            time.sleep(0.05)
        _held.add(self.path)
        self._descriptor = descriptor
        return True

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            _held.discard(self.path)
            self._descriptor = None

    def is_held(self) -> bool:
        free = self.acquire(wait=0)
        self.release()
        return not free


def _try_to_lock(descriptor: int, path: Path) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        logger.warning("%s: this file system has no locks, so nothing keeps a second run out.", path.parent)
    return True
