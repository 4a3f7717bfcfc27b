"""Short hashes by which images are known again, wherever they have been moved."""

import hashlib
import os
from collections.abc import Callable, Sequence
from typing import IO, NamedTuple

import numpy as np

from toolbox.data.headers import for_each_file
from toolbox.data.splits.origins import origins, stem
from toolbox.errors import InputError

CONTENT_BYTES, NAME_BYTES = 6, 4
_SAMPLE = 4096
_HUGE = 2**28  # bytes of a scene, which a thousand pages stand for
_JPEG, _PNG, _START_OF_SCAN = b"\xff\xd8", b"\x89P", 0xDA


class Marks(NamedTuple):
    """[N] int64 each, with 0 for none."""

    contents: np.ndarray  # a missing file has none
    names: np.ndarray
    origins: np.ndarray

    @staticmethod
    def of(paths: Sequence[str], scopes: Sequence[str], contents: Sequence[int]) -> "Marks":
        names = [_mark(f"{scope}/{stem(path)}", NAME_BYTES) for path, scope in zip(paths, scopes, strict=True)]
        made_from = [_mark(key, CONTENT_BYTES) if key else 0 for key in origins(paths, scopes)]
        return Marks(*(np.array(column, np.int64) for column in (contents, names, made_from)))

    def groupings(self, blank: np.ndarray) -> list[np.ndarray]:
        """[N] each: a number that a group's images share. First by copies and origins, then by copies, then alone.

        Tiles that are `blank` [N], such as black margins, are alike in all scenes and do not join them.
        """
        telling = np.where(blank & (self.origins > 0), 0, self.contents)
        return [connected(telling, self.origins), connected(self.contents), np.arange(len(blank))]


def among(marks: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.isin(marks, known) & (marks != 0)


def open_file(path: str) -> IO[bytes]:
    return open(path, "rb")


def content_marks(paths: Sequence[str], opener: Callable[[str], IO[bytes]] = open_file) -> list[int]:
    def one(path: str) -> int:
        try:
            with opener(path) as file:
                return _content_mark(file)
        except (OSError, ValueError, InputError):  # reading the image reports these
            return 0

    return for_each_file(one, paths)


def _content_mark(file: IO[bytes]) -> int:
    """In a compressed stream any change moves all that follows, so its length and a few pages stand for it."""
    kind = file.read(2)
    if kind not in (_JPEG, _PNG) and (end := file.seek(0, os.SEEK_END)) > _HUGE:
        return _sampled_mark(file, end, range(0, end, end // 1024))
    if kind not in (_JPEG, _PNG):
        file.seek(0)
        return _mark(hashlib.file_digest(file, "sha256").digest(), CONTENT_BYTES)  # type: ignore[call-overload]
    # A photo stays the same when its metadata is edited.
    while kind == _JPEG and len(segment := file.read(4)) == 4 and segment[0] == 0xFF and segment[1] != _START_OF_SCAN:
        file.seek(max(int.from_bytes(segment[2:]) - 2, 0), os.SEEK_CUR)
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    return _sampled_mark(file, end - start, (start, (start + end) // 2, max(end - _SAMPLE, start)))


def _sampled_mark(file: IO[bytes], length: int, places: Sequence[int]) -> int:
    sample = str(length).encode()
    for at in places:
        file.seek(at)
        sample += file.read(_SAMPLE)
    return _mark(sample, CONTENT_BYTES)


def _mark(content: str | bytes, size: int) -> int:
    content = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return int.from_bytes(hashlib.sha256(content).digest()[:size]) or 1


def connected(*columns: np.ndarray) -> np.ndarray:
    """[N]: the first row that each is linked to, through marks that are equal in any column."""
    count = len(columns[0])
    groups, before = np.arange(count), None
    links = [(np.flatnonzero(column), np.unique(column[column != 0], return_inverse=True)[1]) for column in columns]
    while before is None or (groups != before).any():
        before = groups.copy()
        for rows, keys in links:
            first = np.full(count, count)
            np.minimum.at(first, keys, groups[rows])
            groups[rows] = first[keys]
        groups = groups[groups]
    return groups
