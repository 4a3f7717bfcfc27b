"""Changes of colour."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from toolbox.arguments import require
from toolbox.data.sample import Sample
from toolbox.data.transforms.base import Transform
from toolbox.registry import TRANSFORMS

GREY = np.full((3, 3), 1 / 3)  # projects a colour onto the grey axis
AROUND_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)  # a quarter turn about that axis


@TRANSFORMS.register_module(name=["PhotoMetricDistortion", "ColorJitter"])
class PhotoMetricDistortion(Transform):
    """Colour jitter: brightness (in levels of 255), contrast, saturation and hue (in degrees).

    Each changes half of the time. All four are linear in RGB, so they take one pass over the pixels.
    Images of other than three bands have no colours, and change only in brightness and contrast.
    """

    def __init__(
        self,
        brightness_delta: float = 32,
        contrast_range: Sequence[float] = (0.5, 1.5),
        saturation_range: Sequence[float] = (0.5, 1.5),
        hue_delta: float = 18,
    ) -> None:
        require(len(contrast_range) == len(saturation_range) == 2, "a range is (low, high)")
        ranges = [(-brightness_delta, brightness_delta), contrast_range, saturation_range, (-hue_delta, hue_delta)]
        self.low, self.high = np.array(ranges, np.float64).T
        require((self.low <= self.high).all(), "deltas are 0 or more, and a range is (low, high)")

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        drawn = rng.uniform(self.low, self.high)
        brightness, contrast, saturation, hue = np.where(rng.random(4) < 0.5, drawn, (0, 1, 1, 0))
        if sample.image.shape[2] != 3:
            shifts = (brightness + (1 - contrast) * sample.image[::4, ::4].mean((0, 1))).astype(np.float32)
            return replace(sample, image=float(contrast) * sample.image + shifts)
        turn = math.cos(math.radians(hue)) * (np.eye(3) - GREY) + math.sin(math.radians(hue)) * AROUND_GREY
        linear = contrast * (GREY + saturation * turn)
        # Contrast pivots on the image's own mean, so that dark and pale images keep their detail.
        shift = brightness + (1 - contrast) * np.mean(cv2.mean(sample.image)[:3])
        return replace(sample, image=cv2.transform(sample.image, np.column_stack([linear, np.full(3, shift)])))


@TRANSFORMS.register_module()
class YOLOXHSVRandomAug(Transform):
    """Shifts hue (in OpenCV's steps of 2 degrees), saturation and value (in levels of 255), each half of the time."""

    def __init__(self, hue_delta: int = 5, saturation_delta: int = 30, value_delta: int = 30) -> None:
        self.deltas = np.array([hue_delta, saturation_delta, value_delta])
        require(self.deltas.min() >= 0, "deltas are 0 or more")

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        shifts = (rng.uniform(-self.deltas, self.deltas) * (rng.random(3) < 0.5)).astype(int)
        if sample.image.dtype != np.uint8:  # measurements have no hue
            return replace(sample, image=sample.image + float(shifts[2]))
        table = np.arange(256)[:, None] + shifts
        table[:, 0] %= 180
        shifted = cv2.LUT(cv2.cvtColor(sample.image, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
        return replace(sample, image=cv2.cvtColor(shifted, cv2.COLOR_HSV2RGB))
