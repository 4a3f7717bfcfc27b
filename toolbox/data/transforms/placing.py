"""Transforms that move an image's edges or its labels, and resample no pixel."""

from collections.abc import Sequence

import cv2
import numpy as np

from toolbox.arguments import require
from toolbox.data.io.scenes import Scene
from toolbox.data.sample import Sample, Size
from toolbox.data.transforms.base import GeometricTransform, translation
from toolbox.registry import TRANSFORMS

_TRIES = 4  # for a window of a scene that is not nodata


@TRANSFORMS.register_module()
class Pad(GeometricTransform):
    """Grey at the right and the bottom, up to `size` (width, height) and then to a multiple of `size_divisor`."""

    cuts_objects = False

    def __init__(self, size: Sequence[int] = (1, 1), size_divisor: int = 1, pad_val: int = 0) -> None:
        require(len(size) == 2 and min(*size, size_divisor) > 0, "size and size_divisor are above 0")
        require(0 <= pad_val <= 255, "pad_val is from 0 to 255")
        self.size, self.size_divisor, self.pad_val = size, size_divisor, pad_val

    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        width, height = (-(-np.maximum(size, self.size) // self.size_divisor) * self.size_divisor).tolist()
        return np.eye(3), (width, height)

    def warp(self, image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
        below, right = size[1] - image.shape[0], size[0] - image.shape[1]
        return cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(self.pad_val,) * 3)


@TRANSFORMS.register_module()
class ShiftBoxes(GeometricTransform):
    """Moves the labels by `offset` (x, y) pixels, and predictions back.

    MMDetection takes 1 from every coordinate in a VOC file, so its models have learned boxes shifted by (-1, -1).
    """

    cuts_objects = False

    def __init__(self, offset: Sequence[float]) -> None:
        require(len(offset) == 2, "offset is two numbers")
        self.offset = offset

    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        return translation(*self.offset), size

    def warp(self, image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
        return image


@TRANSFORMS.register_module()
class RandomCrop(GeometricTransform):
    """A window of at most `crop_size` (width, height), anywhere in the image.

    With probability `around_object`, it is placed to hold one of the objects. With
    `follow_orientation`, its long side lies along the image's. A cut object is
    ignored when less than `ignore_below` of it is left, and dropped when less than `drop_below` is.
    As the first step, it reads only its window of a large raster, and avoids nodata.
    """

    only_slices = True

    def __init__(
        self,
        crop_size: Sequence[int],
        around_object: float = 0.0,
        follow_orientation: bool = False,
        ignore_below: float = GeometricTransform.ignore_below,
        drop_below: float = GeometricTransform.drop_below,
    ) -> None:
        require(len(crop_size) == 2 and min(crop_size) > 0, "crop_size is a width and a height above 0")
        require(0 <= drop_below <= ignore_below <= 1, "the shares need 0 <= drop_below <= ignore_below <= 1")
        require(0 <= around_object <= 1, "around_object is from 0 to 1")
        self.crop_size, self.around_object, self.follow_orientation = crop_size, around_object, follow_orientation
        self.ignore_below, self.drop_below = ignore_below, drop_below

    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        window = sorted(self.crop_size, reverse=size[0] >= size[1]) if self.follow_orientation else self.crop_size
        width, height = min(window[0], size[0]), min(window[1], size[1])
        left, top = rng.integers(size[0] - width + 1), rng.integers(size[1] - height + 1)
        return translation(-int(left), -int(top)), (width, height)

    def geometry_for(self, sample: Sample, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        matrix, size = self.geometry(sample.size, rng)
        objects = sample.corners[~sample.ignored]
        at_object = len(objects) and rng.random() < self.around_object
        if not at_object and isinstance(sample.image, Scene):
            for _ in range(_TRIES):
                x, y = (np.floor_divide(size, 2) - matrix[:2, 2]).astype(int).tolist()
                if sample.image.window((x, y, x + 1, y + 1)) is not None:
                    return matrix, size
                matrix = self.geometry(sample.size, rng)[0]
            at_object = len(objects)
        if at_object:
            corners = objects[rng.integers(len(objects))]
            # Between the window that starts at the object and the one that ends at it.
            first, last = corners.min(0), corners.max(0) - size
            origin = np.clip(first + rng.random(2) * (last - first), 0, np.subtract(sample.size, size))
            matrix = translation(*-origin.round())
        return matrix, size

    def warp(self, image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
        left, top = int(-matrix[0, 2]), int(-matrix[1, 2])
        return image[top : top + size[1], left : left + size[0]]

    def moved(self, sample: Sample, matrix: np.ndarray, image: np.ndarray) -> Sample:
        if len(sample.labels) > 100:  # a scene may have thousands, each with a mask to move
            corners = sample.corners + matrix[:2, 2]
            sample = sample.keep_objects(((corners.max(1) > 0) & (corners.min(1) < image.shape[1::-1])).all(1))
        return super().moved(sample, matrix, image)
