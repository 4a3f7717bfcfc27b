"""Transforms that leave every pixel where it is."""

from collections.abc import Sequence

import cv2
import numpy as np

from toolbox.arguments import require
from toolbox.data.sample import Size
from toolbox.data.transforms.base import GeometricTransform, translation
from toolbox.registry import TRANSFORMS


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
