"""The detections of a file before its ids and names are matched to a dataset's, and where their boxes lie."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.deferred import torch
from toolbox.evaluation.pairs import LOWEST_IOU
from toolbox.structures import ROTATED, Fields

_SAMPLE = 200  # images whose boxes are compared with the labels
_BOXES = 30  # of each


class Key(NamedTuple):
    """What a file calls an image or a class."""

    id: str | None
    name: str | None


def coded(values: Iterable[Hashable]) -> tuple[list[Any], np.ndarray]:
    """The distinct values in order of appearance, and the position of each value among them."""
    positions: dict[Hashable, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(positions.__getitem__, values), np.int64)
    return list(positions), codes


@dataclass(frozen=True)
class Rows:
    """D detections."""

    image_keys: list[Key]
    images: np.ndarray  # [D], into `image_keys`
    class_keys: list[Key]
    classes: np.ndarray  # [D], into `class_keys`
    scores: np.ndarray  # [D]
    boxes: np.ndarray  # [D, 4] as x1, y1, x2, y2, or [D, 5] rotated
    fields: Fields

    def surest(self, keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """A sample of these image keys, each with the rows of its best detections, best first."""
        chosen = np.zeros(len(self.image_keys), bool)
        chosen[keys[:: len(keys) // _SAMPLE + 1]] = True
        rows = np.flatnonzero(chosen[self.images])
        rows = rows[np.lexsort((-self.scores[rows], self.images[rows]))]
        for own in np.split(rows, np.flatnonzero(np.diff(self.images[rows])) + 1) if len(rows) else ():
            best = self.scores[own[0]]
            yield int(self.images[own[0]]), own[self.scores[own] >= best - abs(best) / 2][:_BOXES]

    def overlaps(self, rows: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """[rows, objects]: the IoU of the upright boxes around both, or 0 where it is too low for a match."""
        boxes = self.boxes[rows]
        boxes = (ROTATED.enclosing(torch.from_numpy(boxes)).numpy() if boxes.shape[1] == 5 else boxes)[:, None]
        low, high = corners.min(1), corners.max(1)
        shared = (np.minimum(boxes[..., 2:], high) - np.maximum(boxes[..., :2], low)).clip(0).prod(-1)
        both = (boxes[..., 2:] - boxes[..., :2]).prod(-1) + (high - low).prod(-1)
        ious = shared / np.maximum(both - shared, 1e-300)
        return np.where(ious >= LOWEST_IOU, ious, 0)

    def found_objects(self, truth: Annotations, images: np.ndarray) -> np.ndarray:
        """[F, 2]: for each found object of a sample, the class key of the best box on it, and its true label.

        `images` has the index in `truth` of each image key.
        """
        pairs: list[tuple[int, int]] = []
        for key, rows in self.surest(np.arange(len(images))):
            objects = truth.objects_of(images[key])
            ious = self.overlaps(rows, truth.corners[objects])
            if (hits := np.flatnonzero(ious.any(1))).size:
                found, first = np.unique(ious[hits].argmax(1), return_index=True)
                pairs += zip(self.classes[rows[hits[first]]], truth.labels[objects][found], strict=True)
        return np.array(pairs, np.int64).reshape(-1, 2)
