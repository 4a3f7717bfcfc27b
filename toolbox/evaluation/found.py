"""The detections of a whole split in NumPy's arrays, so that a file of them is scored without PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toolbox.deferred import torch
from toolbox.errors import InputError
from toolbox.structures import BoxType, Detections, Fields, box_type_of


@dataclass(frozen=True)
class Found:
    """D detections, in any order."""

    images: np.ndarray  # [D], into the split's
    boxes: np.ndarray  # [D, 4 or 5]
    scores: np.ndarray  # [D]
    labels: np.ndarray  # [D]
    fields: Fields

    @staticmethod
    def of(predictions: Sequence[Detections]) -> "Found":
        """From those of each image."""
        counts = np.array([part.scores.shape[0] for part in predictions], np.int64)
        images = np.repeat(np.arange(len(counts)), counts)
        parts = [part for part, count in zip(predictions, counts, strict=True) if count] or predictions[:1]
        if len({part.boxes.shape[1] for part in parts}) > 1:
            raise InputError("The predictions mix horizontal and rotated boxes. Score each type on its own.")
        if not parts:
            return Found(images, np.zeros((0, 4)), np.zeros(0), images, Fields())
        every = Detections.cat(parts)
        return Found(images, every.boxes.numpy(), every.scores.numpy(), every.labels.numpy(), every.fields)

    @property
    def box_type(self) -> BoxType:
        return box_type_of(self.boxes)

    def take(self, rows: np.ndarray) -> "Found":
        boxes = self.boxes.take(rows, 0)
        return Found(self.images[rows], boxes, self.scores[rows], self.labels[rows], self.fields.take(rows))

    def detections(self) -> Detections:
        boxes, scores, labels = map(torch.from_numpy, (self.boxes, self.scores, self.labels))
        return Detections(boxes, scores, labels, self.fields)

    def best_in_each(self, caps: np.ndarray) -> "Found":
        """The `caps[image]` best of each image."""
        order = np.lexsort((-self.scores, self.images))
        images = self.images[order]
        return self.take(order[np.arange(len(order)) - images.searchsorted(images) < caps[images]])
