"""Transforms for lines of text."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from toolbox.arguments import require
from toolbox.data.sample import Sample, Size
from toolbox.data.transforms.base import GeometricTransform, Transform
from toolbox.errors import InputError
from toolbox.registry import TRANSFORMS


@TRANSFORMS.register_module()
class RescaleToHeight(GeometricTransform):
    """Resize to `height`. The width follows, times `stretch`, but stays from `min_width` to `max_width`.

    A `stretch` of (low, high) is drawn for each batch.
    """

    cuts_objects = False
    per_batch = True

    def __init__(
        self, height: int = 32, min_width: int = 32, max_width: int = 2048, stretch: float | Sequence[float] = 1.0
    ) -> None:
        self.height, self.min_width, self.max_width = height, min_width, max_width
        self.stretch = tuple(stretch) if isinstance(stretch, Sequence) else (stretch, stretch)
        require(height > 0 and 0 < min_width <= max_width, "sizes are above 0, and min_width is at most max_width")
        require(len(self.stretch) == 2 and 0 < self.stretch[0] <= self.stretch[1], "stretch is above 0, or (low, high)")

    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        width = round(size[0] / size[1] * self.height * rng.uniform(self.stretch[0], self.stretch[1]))
        width = min(max(width, self.min_width), self.max_width)
        return np.diag([width / size[0], self.height / size[1], 1.0]), (width, self.height)

    def warp(self, image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
        average = min(matrix[0, 0], matrix[1, 1]) < 0.5
        if average:  # OpenCV averages pixels only where neither side grows
            smaller = min(size[0], image.shape[1]), min(size[1], image.shape[0])
            image = cv2.resize(image, smaller, interpolation=cv2.INTER_AREA)
        return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


@TRANSFORMS.register_module()
class RandomWarp(Transform):
    """With probability `prob`, bend the image and move each corner, in fractions of its height.

    Corners go out by up to `margin`, and in by a third of that. Points in between move by about `elastic`.
    """

    def __init__(self, prob: float = 0.9, margin: float = 0.15, elastic: float = 0.025) -> None:
        require(0 <= prob <= 1 and min(margin, elastic) >= 0, "prob is from 0 to 1; margin and elastic are 0 or more")
        self.prob, self.margin, self.elastic = prob, margin, elastic

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if len(sample.corners):
            raise InputError("RandomWarp bends images, which boxes cannot follow. Remove it from this pipeline.")
        if rng.random() >= self.prob:
            return sample
        width, height = sample.size
        outwards = np.array([[(-1, -1), (1, -1)], [(-1, 1), (1, 1)]])
        corners = outwards * rng.uniform(-self.margin / 3, self.margin, (2, 2, 2))
        across = np.linspace(0, 1, 2 + round(2.5 * width / height))[:, None]
        down = np.linspace(0, 1, 4)[:, None, None]
        top, bottom = (left + across * (right - left) for left, right in corners)
        coarse = top + down * (bottom - top) + rng.normal(0, self.elastic, (4, len(across), 2))
        source = cv2.resize((coarse * height).astype(np.float32), sample.size, interpolation=cv2.INTER_LINEAR)
        source[..., 0] += np.arange(width, dtype=np.float32)
        source[..., 1] += np.arange(height, dtype=np.float32)[:, None]
        if max(sample.size) >= 2**15 - 1:  # OpenCV's limit
            return sample
        return replace(
            sample, image=cv2.remap(sample.image, source, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        )


@TRANSFORMS.register_module()
class RandomDegrade(Transform):
    """What poor pictures suffer. Put it after resizing.

    Half of the time each: a blur of up to `blur` pixels, and noise of up to `noise` times the image's deviation.
    `scratch` is the probability of a line across the image, and `invert` that of swapping dark and light.
    """

    def __init__(self, blur: float = 1.0, noise: float = 0.2, scratch: float = 0.0, invert: float = 0.0) -> None:
        require(min(blur, noise) >= 0, "blur and noise are 0 or more")
        require(0 <= scratch <= 1 and 0 <= invert <= 1, "scratch and invert are from 0 to 1")
        self.blur, self.noise, self.scratch, self.invert = blur, noise, scratch, invert

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return replace(sample, image=self.apply(sample.image, rng))

    def apply(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        scratched, blurred, noisy, inverted = rng.random(4) < (self.scratch, 0.5, 0.5, self.invert)
        if scratched:
            image = _scratched(image, rng)
        if blurred and (sigma := self.blur * rng.random()) > 0.3:
            image = cv2.GaussianBlur(image, (0, 0), sigma)
        if noisy and self.noise:
            deviation = float(self.noise * rng.random() * cv2.meanStdDev(image)[1].mean())
            grain = deviation * rng.standard_normal(image.shape[:2], np.float32)
            image = cv2.add(image, cv2.cvtColor(grain, cv2.COLOR_GRAY2RGB), dtype=cv2.CV_8U)
        return 255 - image if inverted else image


def _scratched(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A thin curve, as dark or as light as the image gets."""
    height, width = image.shape[:2]
    start, middle, end = rng.random((3, 2)) * (width / 3, height) + np.arange(3)[:, None] * (width / 3, 0)
    along = np.linspace(0, 1, 12)[:, None]
    points = (1 - along) ** 2 * start + 2 * along * (1 - along) * middle + along**2 * end
    level = int(image.min() if rng.random() < 0.7 else image.max())
    return cv2.polylines(image.copy(), [points.astype(np.int32)], False, (level,) * 3, 1, cv2.LINE_AA)
