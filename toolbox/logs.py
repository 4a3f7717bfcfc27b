"""Where the package's log goes: standard error, and a run's log file."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

logger = logging.getLogger("toolbox")
T = TypeVar("T")
SILENCE = 15  # seconds

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that a file or class name cannot steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def _line(record: logging.LogRecord) -> str:
    prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
    return prefix + printable(record.getMessage())


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because a progress bar replaces it while it is shown.
        if getattr(record, "on_console", True):
            with suppress(OSError):
                print(_line(record), file=sys.stderr, flush=True)


class LogFile(logging.Handler):
    """Holds lines back until `write_to` names a file. A full disk loses lines, and nothing else."""

    def __init__(self) -> None:
        super().__init__()
        self._path: Path | None = None
        self._waiting: list[str] = []

    def write_to(self, path: Path | None) -> None:
        self._path = path
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append(f"{logging.Formatter().formatTime(record, '%Y-%m-%d %H:%M:%S')} {_line(record)}\n")
        self.flush()

    def flush(self) -> None:
        if self._path is not None:
            lines, self._waiting = self._waiting, []
            with suppress(OSError), self._path.open("a", encoding="utf-8", errors="replace") as file:
                file.writelines(lines)


@contextmanager
def logging_to(handler: logging.Handler | None = None, level: int | str = logging.INFO) -> Iterator[None]:
    """Log to `handler`, and to standard error unless the calling program has set up logging itself."""
    added = [handler] if handler else []
    if not logger.hasHandlers():
        added.append(_Console())
    previous = logger.level
    logger.setLevel(level)
    for each in added:
        logger.addHandler(each)
    try:
        yield
    finally:
        logger.setLevel(previous)
        for each in added:
            logger.removeHandler(each)


@contextmanager
def logging_to_console() -> Iterator[None]:
    """For the command line, whose output must not depend on what a library does to the root logger."""
    console, propagate = _Console(), logger.propagate
    logger.addHandler(console)
    logger.propagate = False
    logging.getLogger("asyncio").addFilter(_is_no_lost_connection)
    try:
        with logging_to():
            yield
    finally:
        logging.getLogger("asyncio").removeFilter(_is_no_lost_connection)
        logger.removeHandler(console)
        logger.propagate = propagate


def _is_no_lost_connection(record: logging.LogRecord) -> bool:
    """When a server goes away, aiohttp may leave a failed task behind. The request's own error is reported."""
    return not (record.exc_info and isinstance(record.exc_info[1], ConnectionError))


def progress_bar(**options: Any) -> "Progress":
    """On standard error. Its description is shown as it is, and never as markup."""
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.MofNCompleteColumn(),
        progress.BarColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, markup=False, highlight=False, emoji=False),
        **options,
    )


def with_progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """`items`, under a bar that a terminal shows until they run out. Elsewhere, long work logs a line now and then."""
    if sys.stderr.isatty():
        with progress_bar(transient=True) as bar:
            yield from bar.track(items, total, description=description)
        return
    count, said = total or length_hint(items), time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() > said + SILENCE:
            logger.info("%s: %s", description, f"{done:,} of {count:,}" if count else f"{done:,}")
            said = time.monotonic()
        yield item
