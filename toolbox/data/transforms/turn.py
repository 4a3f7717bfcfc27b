"""Flips and rotations."""

import math
from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from toolbox.arguments import require
from toolbox.data.sample import Size
from toolbox.data.transforms.base import GeometricTransform, translation
from toolbox.registry import TRANSFORMS

Direction = Literal["horizontal", "vertical", "diagonal"]
SIGNS = {"horizontal": (-1, 1), "vertical": (1, -1), "diagonal": (-1, -1)}
OPENCV_FLIP_CODES = {(-1, 1): 1, (1, -1): 0, (-1, -1): -1}


def _about_centre(linear: np.ndarray, size: Size) -> np.ndarray:
    return translation(size[0] / 2, size[1] / 2) @ linear @ translation(-size[0] / 2, -size[1] / 2)


@TRANSFORMS.register_module()
class RandomFlip(GeometricTransform):
    """With probability `prob`, flip in `direction`, or in one of a list of them. "diagonal" flips both ways."""

    cuts_objects = False

    def __init__(self, prob: float = 0.5, direction: Direction | Sequence[Direction] = "horizontal") -> None:
        require(0 <= prob <= 1 and direction, "prob is from 0 to 1, and there is at least one direction")
        self.prob = prob
        self.signs = [SIGNS[name] for name in ([direction] if isinstance(direction, str) else direction)]

    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        signs = self.signs[rng.integers(len(self.signs))] if rng.random() < self.prob else (1, 1)
        return _about_centre(np.diag([*signs, 1.0]), size), size

    def warp(self, image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
        return cv2.flip(image, OPENCV_FLIP_CODES[int(matrix[0, 0]), int(matrix[1, 1])])


@TRANSFORMS.register_module()
class RandomRotate(GeometricTransform):
    """With probability `prob`, turn about the centre by up to `angle_range` degrees either way.

    The image keeps its size. Labels that are horizontal boxes grow loose around their objects.
    """

    def __init__(self, prob: float = 0.5, angle_range: float = 180) -> None:
        require(0 <= prob <= 1 and 0 <= angle_range <= 180, "prob is from 0 to 1, and angle_range from 0 to 180")
        self.prob, self.angle_range = prob, angle_range

    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        angle = math.radians(rng.uniform(-self.angle_range, self.angle_range)) if rng.random() < self.prob else 0
        cos, sin = math.cos(angle), math.sin(angle)
        return _about_centre(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), size), size
