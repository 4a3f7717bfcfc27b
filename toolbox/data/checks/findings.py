"""What a check of a dataset finds, whatever the task."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from toolbox.data.io.image_files import ImageFileSource
from toolbox.structures import Fields

Level = Literal["error", "warning"]

PERCENTILES = {"least": 0, "5%": 5, "median": 50, "95%": 95, "most": 100}


class Problem(NamedTuple):
    level: Level  # an error stops training or testing on that split
    kind: str
    file: str
    message: str


class Example(NamedTuple):
    """An image for the contact sheet."""

    path: str
    caption: str
    corners: np.ndarray = np.zeros((0, 4, 2))
    labels: np.ndarray = np.zeros(0, np.int64)  # into the findings' classes
    locate: Callable[[str], ImageFileSource] = str  # for a path that is not a file's
    fields: Fields = Fields()


@dataclass
class Findings:
    path: Path
    format: str | None  # None if no reader takes the data
    task: str | None
    classes: list[str] = field(default_factory=list)
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    sizes: dict[str, dict[str, float]] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)  # that hold the images
    _problems: dict[Problem, None] = field(default_factory=dict)  # splits that overlap report a fault twice

    @property
    def problems(self) -> list[Problem]:
        """Errors first."""
        return sorted(self._problems, key=lambda problem: (problem.level, problem.kind, problem.file))

    def add(self, level: Level, kind: str, file: object, message: str) -> None:
        self._problems[Problem(level, kind, str(file), message)] = None

    def add_message(self, level: Level, kind: str, message: str, file: str | None = None) -> None:
        """A reader's error or warning. Most start with their file, and the rest are put down to the dataset."""
        ends = [match.start() for match in re.finditer("[:,]? ", message[:4096])]
        end = next((end for end in reversed(ends) if _is_path(message[:end])), None)
        if end is None:
            self.add(level, kind, file or self.path, message)
        else:
            self.add(level, kind, file or message[:end], message[end:].lstrip(":, "))

    def count(self, split: str, images: int, objects: int, labels: np.ndarray) -> None:
        counts = np.bincount(labels, minlength=len(self.classes)).tolist()
        per_class = dict(zip(self.classes, counts, strict=True))
        self.splits[split] = {"images": images, "objects": objects, "per_class": per_class}

    def measure(self, what: str, values: np.ndarray) -> None:
        if len(values):
            spread = np.percentile(values, list(PERCENTILES.values()), method="nearest").round(1).tolist()
            self.sizes[what] = dict(zip(PERCENTILES, spread, strict=True))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever a reader repairs or leaves out it logs, so its warnings become problems in any format."""
        with held_warnings() as warnings:
            yield
        for message in warnings:
            self.add_message("warning", "changed_on_reading", message)

    def as_json(self) -> dict[str, Any]:
        fields = {key: getattr(self, key) for key in ("format", "task", "classes", "splits", "sizes")}
        return fields | {"problems": [problem._asdict() for problem in self.problems]}


def _is_path(text: str) -> bool:
    return os.path.isabs(text) and os.path.lexists(text)


class _Holder(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self.warnings.append(record.getMessage())
        else:
            logging.getLogger("toolbox").handle(record)


@contextmanager
def held_warnings() -> Iterator[list[str]]:
    """The readers' warnings go to this list in place of the log."""
    holder = _Holder()
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("toolbox.data", "toolbox.tasks")):
            stack.callback(setattr, logger, "propagate", logger.propagate)
            stack.callback(logger.removeHandler, holder)
            logger.propagate = False
            logger.addHandler(holder)
        yield holder.warnings
