"""The interfaces of transforms."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from toolbox.data.clipping import clip_objects
from toolbox.data.io.bands import by_threes
from toolbox.data.sample import Sample, Size
from toolbox.errors import InputError
from toolbox.structures.regions import translation

FILL = (124, 116, 104)  # ImageNet's mean, which the network sees as zero, like padding

Partners = Callable[[], Sample]
"""Each call gives another sample of the dataset, after the earlier steps of the pipeline."""


class Transform(ABC):
    """Returns a changed sample. Draw all randomness from `rng`, or a resumed run will differ."""

    per_batch = False
    """Whether every image of a global batch gets the same `rng`."""

    @abstractmethod
    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample: ...

    def before_slicing(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """As `__call__`, where a crop comes next, so that the image may leave its pixels until they are sliced."""
        return self(sample, rng)

    def output_size(self, size: Size, rng: np.random.Generator) -> Size:
        """The size that `__call__` would give with the same `rng`. Batches are planned from it without pixels."""
        return size


class GeometricTransform(Transform):
    """Implement `geometry`. Pixels and corners go through its matrix, and predictions come back through it.

    An object cut by the image's edge is trimmed. It is ignored when less than `ignore_below` of it
    is visible, and dropped when less than `drop_below` is.
    """

    cuts_objects = True
    only_slices = False
    """Whether `warp` takes any bands, and a `Scene`. If not, it is given arrays of three bands at a time."""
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

        def warp(image: np.ndarray) -> np.ndarray:
            return self.warp(image, matrix, size)

        return self.moved(sample, matrix, warp(sample.image) if self.only_slices else by_threes(warp, sample.image))

    def moved(self, sample: Sample, matrix: np.ndarray, image: np.ndarray) -> Sample:
        """The sample with its objects moved by `matrix` into `image`."""
        moved = sample.moved(matrix, image)
        if not self.cuts_objects:
            return moved
        corners, visible = clip_objects(moved.corners, moved.size)
        trimmed = replace(moved, corners=corners, ignored=sample.ignored | (visible < self.ignore_below))
        return trimmed.keep_objects((visible >= self.drop_below) & (visible > 0))


class MixingTransform(Transform):
    """Implement `mix`. It is for training a detector."""

    @abstractmethod
    def mix(self, sample: Sample, rng: np.random.Generator, partner: Partners) -> Sample: ...

    def own_matrix(self, size: Size, rng: np.random.Generator) -> np.ndarray:
        """How the sample's own objects are scaled."""
        return np.eye(3)

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        raise InputError(f"{type(self).__name__} is for a detector's training pipeline. Remove it from this one.")
