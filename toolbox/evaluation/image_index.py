"""Finds the image of a dataset that a path from another folder or machine stands for."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

Closeness = tuple[bool, int]
"""Whether the extensions agree, and how many trailing parts of the paths do. Greater is closer."""


class ImageIndex:
    def __init__(self, paths: Iterable[str]) -> None:
        self._images: dict[tuple[Closeness, tuple[str, ...]], list[int]] = defaultdict(list)
        for image, path in enumerate(paths):
            for ending in _endings(path):
                self._images[ending].append(image)

    def closest(self, path: str) -> tuple[list[int], Closeness]:
        """The images that share the longest ending with `path`, if any do, and how close they are."""
        for ending in _endings(path):
            if ending in self._images:
                return self._images[ending], ending[0]
        return [], (False, 0)


def _endings(path: str) -> Iterator[tuple[Closeness, tuple[str, ...]]]:
    """From the whole path down to the file name, then the same without the extension."""
    # Windows separates folders with a backslash, and macOS stores accents apart from their letters.
    portable = PurePosixPath(unicodedata.normalize("NFC", path).replace("\\", "/"))
    for exact, name in (True, portable.name), (False, portable.stem):
        parts = (*portable.parent.parts, name)
        for length in range(len(parts), 0, -1):
            yield (exact, length), parts[-length:]
