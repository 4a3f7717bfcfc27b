"""The three forms in which a piece of a mask is kept. None takes memory for the image around it."""

from dataclasses import dataclass, field, replace
from typing import Self

import cv2
import numpy as np

Size = tuple[int, int]


def moved_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


@dataclass(frozen=True, eq=False, slots=True)
class Rings:
    """A polygon, from a file. A point is inside if an odd number of the rings [K, 2] hold it, which makes holes."""

    rings: tuple[np.ndarray, ...]

    @property
    def corners(self) -> np.ndarray:
        """[K, 2]: points whose hull holds the region."""
        return self.rings[0] if len(self.rings) == 1 else np.concatenate(self.rings)

    def moved(self, matrix: np.ndarray) -> Self:
        return type(self)(tuple(moved_points(ring, matrix) for ring in self.rings))

    def painted(self, size: Size) -> np.ndarray:
        """[H, W]: the pixels whose centres are inside."""
        start, end = self.corners, np.concatenate([part for ring in self.rings for part in (ring[1:], ring[:1])])
        down = (start[:, 1] < end[:, 1])[:, None]
        top, bottom = np.where(down, start, end), np.where(down, end, start)
        first, stop = (np.ceil(each[:, 1] - 0.5).clip(0, size[1]).astype(np.int64) for each in (top, bottom))
        rows, edges = _ranges(first, stop)
        top, bottom = top[edges], bottom[edges]
        x = top[:, 0] + (rows + 0.5 - top[:, 1]) * (bottom[:, 0] - top[:, 0]) / (bottom[:, 1] - top[:, 1])
        return _between(rows, np.ceil(x - 0.5).clip(0, size[0]).astype(np.int64), size)

    def within(self, size: Size) -> Self | None:
        """Trimmed to an image (Sutherland and Hodgman, 1974)."""
        rings = list(self.rings)
        for axis, limit, inwards in ((0, 0, 1), (1, 0, 1), (0, size[0], -1), (1, size[1], -1)):
            for index, ring in enumerate(rings):
                depth = inwards * (ring[:, axis] - limit)
                if (depth < 0).any():
                    following, its_depth = np.roll(ring, -1, 0), np.roll(depth, -1)
                    crosses = (depth < 0) != (its_depth < 0)
                    meeting = ring + (depth / np.where(crosses, depth - its_depth, 1))[:, None] * (following - ring)
                    rings[index] = np.stack([ring, meeting], 1)[np.stack([depth >= 0, crosses], 1)]
        return type(self)(kept) if (kept := tuple(ring for ring in rings if len(ring) > 2)) else None


@dataclass(frozen=True, eq=False, slots=True)
class Grid:
    """A model's answer: `values` [H, W] from 0 to 255, whose cells a 3 x 3 `matrix` lays on the image."""

    values: np.ndarray
    matrix: np.ndarray

    @property
    def corners(self) -> np.ndarray:
        height, width = self.values.shape
        return moved_points(np.array([[0, 0], [width, 0], [width, height], [0, height]]), self.matrix)

    def moved(self, matrix: np.ndarray) -> Self:
        return replace(self, matrix=matrix @ self.matrix)

    def painted(self, size: Size) -> np.ndarray:
        # OpenCV puts the centre of pixel i at i, where we have it at i + 0.5.
        on_indices = translation(-0.5, -0.5) @ self.matrix @ translation(0.5, 0.5)
        return cv2.warpAffine(self.values, on_indices[:2], size, flags=cv2.INTER_LINEAR) >= 128


@dataclass(frozen=True, eq=False, slots=True)
class Spans:
    """Run lengths, from a file: `spans` [R, 3] are a column, its first row and the row after its last, in order."""

    spans: np.ndarray
    matrix: np.ndarray = field(default_factory=lambda: np.eye(3))

    @classmethod
    def of_pixels(cls, pixels: np.ndarray, left: int = 0, top: int = 0) -> Self:
        columns, rows = np.diff(pixels.T.astype(bool), prepend=False, append=False).nonzero()
        return cls(np.column_stack([columns[::2] + left, rows[::2] + top, rows[1::2] + top]).astype(np.int32))

    @classmethod
    def of_runs(cls, runs: np.ndarray, height: int) -> Self:
        """Runs go down the columns and alternate. The first is background."""
        ends = np.cumsum(runs, dtype=np.int64)
        first, stop = ends[:-1:2], ends[1::2]
        first, stop = first[first < stop], stop[first < stop]
        columns, owners = _ranges(first // height, (stop - 1) // height + 1)
        rows = ((each[owners] - columns * height).clip(0, height) for each in (first, stop))
        return cls(np.column_stack([columns, *rows]).astype(np.int32))

    def runs(self, size: Size) -> list[int]:
        """The inverse of `of_runs`, for spans that have not been moved."""
        spans = self.spans.astype(np.int64)
        changes, times = np.unique(spans[:, :1] * size[1] + spans[:, 1:], return_counts=True)
        changes = changes[(times == 1) & (changes < size[0] * size[1])]
        return np.diff(changes, prepend=0, append=size[0] * size[1]).tolist()

    @property
    def corners(self) -> np.ndarray:
        x, top, bottom = self.spans.T
        return moved_points(np.stack([x, top, x + 1, top, x + 1, bottom, x, bottom], 1).reshape(-1, 2), self.matrix)

    def moved(self, matrix: np.ndarray) -> Self:
        return replace(self, matrix=matrix @ self.matrix)

    def painted(self, size: Size) -> np.ndarray:
        left, top = int(self.spans[0, 0]), int(self.spans[:, 1].min())
        spans = self.spans - [left, top, top]
        turned = _between(spans[:, 0].repeat(2), spans[:, 1:].ravel(), (spans[:, 2].max(), spans[-1, 0] + 1))
        values = np.ascontiguousarray(turned.T) * np.uint8(255)
        return Grid(values, self.matrix @ translation(left, top)).painted(size)


Region = Rings | Grid | Spans


def unpacked_runs(text: str) -> np.ndarray:
    """From COCO's compressed `counts`.

    Each character holds five bits of a signed number, lowest first, and a sixth that says that more follow.
    From the fourth on, a number is the difference from the run before last.
    """
    codes = np.frombuffer(text.encode(errors="replace"), np.uint8).astype(np.int64) - ord("0")
    stops = np.flatnonzero(~codes & 32) + 1
    if not len(stops):
        return stops
    lengths = np.diff(stops, prepend=0)
    places = _ranges(np.zeros_like(lengths), lengths)[0]
    runs = np.add.reduceat((codes[: stops[-1]] & 31) << 5 * places, stops - lengths)
    runs -= (codes[stops - 1] >> 4 & 1) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _ranges(first: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of all the ranges, and which range each is of."""
    counts = stop - first
    owners = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(owners)) + (stop - counts.cumsum())[owners], owners


def _between(rows: np.ndarray, columns: np.ndarray, size: Size) -> np.ndarray:
    """[H, W]: in each row, true from the first of its `columns` to the second, from the third to the fourth."""
    changes = np.zeros((size[1], size[0] + 1), np.uint8)
    np.add.at(changes, (rows, columns), np.uint8(1))
    return (changes[:, :-1].cumsum(1, dtype=np.uint8) & 1).view(bool)
