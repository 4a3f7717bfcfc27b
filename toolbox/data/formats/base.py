"""What a label format must provide."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from toolbox.data.annotations import Annotations
from toolbox.data.io.folders import walk
from toolbox.errors import InputError

logger = logging.getLogger(__name__)

_SEARCH_DEPTH = 3  # how many folders below a dataset's path its labels may lie


def files_at(path: Path) -> Iterable[tuple[Path, list[str]]]:
    """Each folder in which the labels of the dataset at `path` may lie, with its file names."""
    return walk(path, _SEARCH_DEPTH) if path.is_dir() else [(path.parent, [path.name])]


class Format(ABC):
    """A dataset on disk in one label format. Add one with `@FORMATS.register_module(name=...)`.

    `detect` finds the splits and `read` parses one. Choosing splits, matching classes and checking
    images happen afterwards, in the same way for every format. For a format with a label file per
    image, `FilePerImage` leaves less to write.
    """

    name: ClassVar[str]
    richness: int = 0  # of several formats in one folder, the highest is read
    lists_classes: ClassVar[bool] = False  # whether the files give an order of classes; if not, names are sorted
    in_fractions: ClassVar[bool] = False  # whether boxes are of their image's size, and stay so if it is missing
    detailed = False  # whether `read` also gives masks and keypoints, which are most of a file

    def __init__(self, path: Path, splits: Mapping[str, Any], aliases: Mapping[str, str] | None = None) -> None:
        """`splits` maps each name to whatever `read` needs for it; `aliases` maps other names to those."""
        self.path = path
        self.splits = splits
        self.aliases = aliases or {}

    @classmethod
    @abstractmethod
    def detect(cls, path: Path) -> Self | None:
        """The dataset at `path`, an absolute file or folder, or None if that is not in this format.

        Every format is asked about every dataset, so this should look at little. A dataset without
        splits has one named `all`.
        """

    @abstractmethod
    def read(self, split: str) -> Annotations:
        """The labels of one of `self.splits`, as the files have them. Bad input raises `InputError`."""

    def read_what_is_sound(self, split: str) -> Annotations:
        """For work that can do with boxes, where the masks or the keypoints are damaged."""
        try:
            return self.read(split)
        except InputError as error:
            plain = copy.copy(self)
            plain.detailed = False
            labels = plain.read(split)
            logger.warning("%s Until then, split %r has no masks or keypoints.", error, split)
            return labels
