"""Fitting an image into a frame."""

from collections.abc import Sequence

import numpy as np

from toolbox.arguments import require
from toolbox.data.sample import Size
from toolbox.data.transforms.base import translation
from toolbox.data.transforms.resize import Interpolation, RandomChoiceResize
from toolbox.registry import TRANSFORMS


@TRANSFORMS.register_module()
class Letterbox(RandomChoiceResize):
    """Resize with the aspect kept, and centre in a grey frame whose width and height are one of `scales`.

    The frame is drawn for each batch, so several give multi-scale training.
    """

    def __init__(
        self, scales: Sequence[Sequence[int]], pad_val: int = 128, interpolation: Interpolation = "auto"
    ) -> None:
        super().__init__(scales, True, interpolation)
        require(0 <= pad_val <= 255, "pad_val is from 0 to 255")
        self.pad_val = pad_val

    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        frame = np.array(self.choose(rng))
        inner = np.maximum(np.round(np.array(size) * (frame / size).min()), 1)
        matrix = translation(*(frame - inner) // 2) @ np.diag([*inner / size, 1.0])
        return matrix, (int(frame[0]), int(frame[1]))

    def warp(self, image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
        left, top = int(matrix[0, 2]), int(matrix[1, 2])
        width, height = round(matrix[0, 0] * image.shape[1]), round(matrix[1, 1] * image.shape[0])
        framed = np.full((size[1], size[0], 3), self.pad_val, np.uint8)
        framed[top : top + height, left : left + width] = super().warp(image, matrix, (width, height))
        return framed
