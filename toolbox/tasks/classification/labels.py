"""The labels of a classification split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from toolbox import ops
from toolbox.data.annotations import Annotations
from toolbox.data.io.images import read_image
from toolbox.data.io.levels import Levels
from toolbox.data.straightening import least_turned, straighten
from toolbox.deferred import torch
from toolbox.errors import InputError, first_few

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassLabels:
    """N samples with a class each. A sample is a whole image file or, with `boxes`, an object in one."""

    source: Path  # the file or folder that was read, for messages
    split: str
    classes: tuple[str, ...]
    paths: np.ndarray  # [N] StringDType; the objects of one image are consecutive
    labels: np.ndarray  # [N] int64, into `classes`
    boxes: np.ndarray | None = None  # [N, 5] rotated boxes
    levels: Levels | None = None

    @staticmethod
    def of_objects(truth: Annotations) -> "ClassLabels":
        """A sample for each object, less those that are crowds, marked difficult, or have no area in their image."""
        limits = truth.sizes[truth.owners, None]
        on_image = truth.corners.clip(0, limits)
        low, high = on_image.min(1), on_image.max(1)
        if truth.oriented:
            boxes = least_turned(ops.polygon_to_rbox(torch.tensor(truth.corners)).numpy())
        else:
            boxes = np.column_stack([(low + high) / 2, high - low, np.zeros(len(low))])
        empty = ~((high > low).all(1) & (boxes[:, 2:4] > 0).all(1))
        where, paths = f"{truth.source}, split {truth.split!r}", truth.paths[truth.owners]
        if truth.ignored.any():
            logger.info("%s: %d crowd or difficult object(s) are left out.", where, truth.ignored.sum())
        if empty.any():
            files = first_few(dict.fromkeys(paths[empty].tolist()), 3)
            logger.warning("%s: %d box(es) with no area in their image are left out: %s", where, empty.sum(), files)
        usable = np.flatnonzero(~(empty | truth.ignored))
        if not len(usable):
            raise InputError(f"{where}: there is no object to classify. Choose another split.")
        return ClassLabels(truth.source, truth.split, truth.classes, paths, truth.labels, boxes).take_images(usable)

    def __len__(self) -> int:
        return len(self.labels)

    def name(self, index: int) -> str:
        """The sample's file and, for an object, its centre."""
        place = "" if self.boxes is None else " at ({:.0f}, {:.0f})".format(*self.boxes[index, :2])
        return f"{self.paths[index]}{place}"

    def image(self, index: int) -> np.ndarray:
        """[H, W, 3] uint8 RGB: the sample at full size."""
        return self.cut(read_image(str(self.paths[index]), self.levels), index)

    def cut(self, whole: np.ndarray, index: int) -> np.ndarray:
        """`image(index)`, from the pixels of its file."""
        return whole if self.boxes is None else straighten(whole, self.boxes[index])

    def take_images(self, indices: np.ndarray | Sequence[int]) -> "ClassLabels":
        chosen = np.asarray(indices, np.int64)
        boxes = None if self.boxes is None else self.boxes[chosen]
        return replace(self, paths=self.paths[chosen], labels=self.labels[chosen], boxes=boxes)
