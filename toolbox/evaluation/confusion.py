"""Which class is taken for which."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Confusion:
    """The cells of a confusion matrix that are not 0, fullest first. A whole one can take gigabytes."""

    actual: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray
    size: int

    @staticmethod
    def count(actual: np.ndarray, predicted: np.ndarray, size: int) -> "Confusion":
        """From labels below `size`."""
        cells, counts = np.unique(np.asarray(actual, np.int64) * size + predicted, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return Confusion(cells[order] // size, cells[order] % size, counts[order], size)

    def mix_ups(self, below: int) -> list[tuple[int, int, int]]:
        """(actual, predicted, count) off the diagonal, commonest first, among the labels under `below`."""
        chosen = (self.actual != self.predicted) & (self.actual < below) & (self.predicted < below)
        return list(zip(*(part[chosen].tolist() for part in (self.actual, self.predicted, self.counts)), strict=True))

    def matrix(self, groups: np.ndarray | None = None) -> np.ndarray:
        """A row for each actual label and a column for each predicted one, or for each of their `groups` [size]."""
        groups = np.arange(self.size) if groups is None else groups
        cells = np.zeros((groups.max() + 1,) * 2, np.int64)
        np.add.at(cells, (groups[self.actual], groups[self.predicted]), self.counts)
        return cells
