"""The interface of a transform, and the pipeline that chains them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from toolbox.arguments import Spec
from toolbox.data.clipping import clip_objects
from toolbox.data.sample import Sample, Size
from toolbox.data.seeding import Draw
from toolbox.registry import TRANSFORMS

FILL = (124, 116, 104)  # ImageNet's mean, which the network sees as zero, like padding


class Transform(ABC):
    """Returns a changed sample. Draw all randomness from `rng`, or a resumed run will differ."""

    per_batch = False
    """Whether every image of a global batch gets the same `rng`."""

    @abstractmethod
    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample: ...

    def output_size(self, size: Size, rng: np.random.Generator) -> Size:
        """The size that `__call__` would give with the same `rng`. Batches are planned from it without pixels."""
        return size


class GeometricTransform(Transform):
    """Implement `geometry`. Pixels and corners go through its matrix, and predictions come back through it.

    An object cut by the image's edge is trimmed. It is ignored when less than `ignore_below` of it
    is visible, and dropped when less than `drop_below` is.
    """

    cuts_objects = True
    ignore_below = 0.4
    drop_below = 0.1

    @abstractmethod
    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        """An affine 3 x 3 matrix on continuous coordinates (pixel i spans i to i + 1), and the new size."""

    def geometry_for(self, sample: Sample, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        """Override this to let the objects steer the matrix. The size must stay that of `geometry`."""
        return self.geometry(sample.size, rng)

    def warp(self, image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
        # OpenCV puts the centre of pixel i at i, where we have it at i + 0.5.
        on_indices = translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5)
        return cv2.warpAffine(image, on_indices[:2], size, flags=cv2.INTER_LINEAR, borderValue=FILL)

    def output_size(self, size: Size, rng: np.random.Generator) -> Size:
        return self.geometry(size, rng)[1]

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        matrix, size = self.geometry_for(sample, rng)
        if size == sample.size and np.array_equal(matrix, np.eye(3)):
            return sample
        corners = sample.corners @ matrix[:2, :2].T + matrix[:2, 2]
        image = self.warp(sample.image, matrix, size)
        moved = replace(sample, image=image, corners=corners, matrix=matrix @ sample.matrix)
        if not self.cuts_objects:
            return moved
        corners, visible = clip_objects(corners, size)
        trimmed = replace(moved, corners=corners, ignored=sample.ignored | (visible < self.ignore_below))
        return trimmed.keep_objects((visible >= self.drop_below) & (visible > 0))


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


class Pipeline:
    """Transforms in order, each with randomness of its own."""

    def __init__(self, steps: Sequence[Spec]) -> None:
        self.steps: list[Transform] = [TRANSFORMS.build(step) for step in steps]

    def __call__(self, sample: Sample, draw: Draw) -> Sample:
        for number, step in enumerate(self.steps):
            sample = step(sample, draw.rng(number, step.per_batch))
        return sample

    def output_size(self, size: Size, draw: Draw) -> Size:
        for number, step in enumerate(self.steps):
            size = step.output_size(size, draw.rng(number, step.per_batch))
        return size

    def matrix(self, size: Size, draw: Draw) -> np.ndarray:
        """All geometric steps in one, found without pixels. Steps that follow the objects may shift it."""
        matrix = np.eye(3)
        for number, step in enumerate(self.steps):
            rng = draw.rng(number, step.per_batch)
            if isinstance(step, GeometricTransform):
                own, size = step.geometry(size, rng)
                matrix = own @ matrix
            else:
                size = step.output_size(size, rng)
        return matrix
