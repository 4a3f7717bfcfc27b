"""Changes of scale."""

import copy
import math
from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from toolbox.arguments import require
from toolbox.data.sample import Sample, Size
from toolbox.data.transforms.base import GeometricTransform, translation
from toolbox.deferred import torch
from toolbox.registry import TRANSFORMS

Interpolation = Literal["auto", "bilinear", "antialias"]
WORTH_WARPING = 0.5  # of an image, above which resizing all of it is quicker


class _Scaled:
    """An image at another size, of which only the window that is sliced from it is computed."""

    def __init__(self, image: np.ndarray, size: Size) -> None:
        self.image, self.size, self.shape = image, size, (size[1], size[0], image.shape[2])

    def __array__(self, *args: object, **kwargs: object) -> np.ndarray:
        return cv2.resize(self.image, self.size)

    def __getitem__(self, window: tuple[slice, slice]) -> np.ndarray:
        rows, columns = (range(side)[part] for side, part in zip(self.shape, window, strict=False))
        if len(rows) * len(columns) > WORTH_WARPING * math.prod(self.size):
            return np.asarray(self)[window]
        steps = np.divide(self.image.shape[1::-1], self.size)
        back = np.column_stack([np.diag(steps), np.add((columns.start, rows.start), 0.5) * steps - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.image, back, (len(columns), len(rows)), flags=flags, borderMode=cv2.BORDER_REPLICATE)


class Scaling(GeometricTransform):
    """Fits an image to a scale: a limit for its long and its short side or, without `keep_ratio`, a width and height.

    "auto" interpolation averages pixels when it more than halves an image, where bilinear would skip some.
    "antialias" is torchvision's, which models from the Hugging Face hub are used with.
    """

    cuts_objects = round_down = False
    per_batch = True  # images of one scale need little padding

    def __init__(
        self, scales: Sequence[Sequence[int]], keep_ratio: bool = True, interpolation: Interpolation = "auto"
    ) -> None:
        require(scales and all(len(s) == 2 and min(s) > 0 for s in scales), "a scale is two numbers above 0")
        self.scales, self.keep_ratio, self.interpolation = scales, keep_ratio, interpolation

    def choose(self, rng: np.random.Generator) -> Sequence[float]:
        return self.scales[int(rng.integers(len(self.scales)))]

    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        scale = self.choose(rng)
        if self.keep_ratio:
            factor = min(max(scale) / max(size), min(scale) / min(size))
            scale = size[0] * factor, size[1] * factor
            if self.round_down:
                scale = [math.floor(side + 1e-6) if side == max(scale) else side for side in scale]
        width, height = (max(int(side + 0.5), 1) for side in scale)
        return np.diag([width / size[0], height / size[1], 1.0]), (width, height)

    def warp(self, image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
        if self.interpolation == "antialias":
            planes = torch.tensor(np.ascontiguousarray(image)).permute(2, 0, 1).unsqueeze(0)
            resized = torch.nn.functional.interpolate(planes, size[::-1], mode="bilinear", antialias=True)
            return resized[0].permute(1, 2, 0).contiguous().numpy()
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA if self._averages(matrix) else cv2.INTER_LINEAR)

    def _averages(self, matrix: np.ndarray) -> bool:
        return self.interpolation == "auto" and min(matrix[0, 0], matrix[1, 1]) < 0.5

    def before_slicing(self, sample: Sample, rng: np.random.Generator) -> Sample:
        matrix, size = self.geometry_for(sample, copy.deepcopy(rng))
        is_own = type(self).warp is Scaling.warp and type(self).__call__ is Scaling.__call__
        is_bilinear = is_own and self.interpolation != "antialias" and not self._averages(matrix)
        if not is_bilinear or sample.image.shape[2] != 3 or size == sample.size:
            return self(sample, rng)
        return self.moved(sample, matrix, _Scaled(sample.image, size))  # type: ignore[arg-type]


@TRANSFORMS.register_module()
class Resize(Scaling):
    """Resize to fit `scale`, such as (1333, 800): the long side at most 1333 and the short at most 800.

    `round_down` rounds the long side down, as `transformers` does.
    """

    def __init__(
        self,
        scale: Sequence[int],
        keep_ratio: bool = True,
        interpolation: Interpolation = "auto",
        round_down: bool = False,
    ) -> None:
        super().__init__([scale], keep_ratio, interpolation)
        self.round_down = round_down


@TRANSFORMS.register_module()
class RandomChoiceResize(Scaling):
    """Resize to one of `scales`, drawn for each batch. Use it for a random short side."""


@TRANSFORMS.register_module()
class RandomResize(Scaling):
    """Resize to `scale` times a ratio from `ratio_range`, drawn for each image. Follow it with a crop."""

    per_batch = False

    def __init__(
        self,
        scale: Sequence[int],
        ratio_range: Sequence[float],
        keep_ratio: bool = True,
        interpolation: Interpolation = "auto",
    ) -> None:
        super().__init__([scale], keep_ratio, interpolation)
        require(len(ratio_range) == 2 and 0 < ratio_range[0] <= ratio_range[1], "ratio_range is (low, high), above 0")
        self.low, self.high = ratio_range

    def choose(self, rng: np.random.Generator) -> Sequence[float]:
        ratio = rng.uniform(self.low, self.high)
        return [side * ratio for side in self.scales[0]]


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
        framed = np.full((size[1], size[0], 3), self.pad_val, image.dtype)
        framed[top : top + height, left : left + width] = super().warp(image, matrix, (width, height))
        return framed
