"""How signals end a run."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from toolbox.errors import ToolboxError


class Interrupted(ToolboxError):
    """A signal stopped the run."""


@contextmanager
def catching_signals(request_stop: Callable[[Interrupted], None]) -> Iterator[None]:
    """Turns SIGTERM and Ctrl-C into a request to stop at the next safe point. A second Ctrl-C stops at once.

    Only the main thread can catch signals; elsewhere this does nothing.
    """

    def handle(number: int, _: object) -> None:
        request_stop(Interrupted(f"Stopped by {signal.Signals(number).name}."))
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def end_with_torchrun() -> None:
    """Otherwise the ranks of a killed torchrun would train on, and keep the work directory locked."""
    if sys.platform == "linux" and "TORCHELASTIC_RUN_ID" in os.environ:
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
