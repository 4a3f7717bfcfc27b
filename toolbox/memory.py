"""How much memory there is, and settings of the allocator and the garbage collector that save time."""

import ctypes
import gc
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

GROUPS = Path("/proc/self/cgroup")
MEMORY_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_bytes() -> int:
    """The machine's, or the share of a container or of a scheduler's job."""
    own = re.findall(r"(?m)^(?:0:|\d+:memory):/(.*)", GROUPS.read_text()) if GROUPS.exists() else []
    groups = {Path(), *(group for path in map(Path, own) for group in (path, *path.parents))}
    files = [limit.parent / group / limit.name for limit in MEMORY_LIMITS for group in groups]
    limits = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])


@contextmanager
def without_collector() -> Iterator[None]:
    """For imports and large files. The garbage collector would go through their objects again and again, in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # these two make every object old, or the collector would start with all of them
        gc.unfreeze()
        gc.enable()


def keep_freed_memory() -> None:
    """Stop glibc from handing each large array back to the kernel, which then has to zero it again.

    It holds for the whole process, so it is for training and for commands.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 2**28)
        mallopt(trim_threshold, 2**30)
