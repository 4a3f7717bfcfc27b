"""Transforms that make one sample out of several."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from toolbox.arguments import require
from toolbox.data.sample import Sample, Size
from toolbox.data.transforms.base import GeometricTransform, MixingTransform, Partners, translation
from toolbox.data.transforms.resize import Resize
from toolbox.registry import TRANSFORMS
from toolbox.structures import Fields


class _Window(GeometricTransform):
    """The part of an image that shows in a `frame` of pixels when its top-left corner is put at `corner`."""

    def __init__(self, corner: Sequence[int], frame: np.ndarray) -> None:
        self.corner, self.frame = corner, frame

    def geometry(self, size: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        return translation(*self.corner), (self.frame.shape[1], self.frame.shape[0])

    def pasted(self, sample: Sample) -> Sample:
        (left, top), (height, width) = self.corner, self.frame.shape[:2]
        shown = sample.image[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
        self.frame[max(top, 0) :, max(left, 0) :][: shown.shape[0], : shown.shape[1]] = shown
        return self.moved(sample, translation(left, top), self.frame)


@TRANSFORMS.register_module()
class Mosaic(MixingTransform):
    """With probability `prob`, four images that meet at a random point (Bochkovskiy et al., 2020).

    Each is resized to fit `img_scale`, and the result is twice that wide and high. Without it, nothing
    changes size. The point lies `center_ratio_range` times half the width and height from the top left.
    """

    def __init__(
        self,
        img_scale: Sequence[int] | None = None,
        center_ratio_range: Sequence[float] = (0.5, 1.5),
        pad_val: int = 114,
        prob: float = 1.0,
    ) -> None:
        require(0 <= prob <= 1 and 0 <= pad_val <= 255, "prob is from 0 to 1, and pad_val from 0 to 255")
        ratios = center_ratio_range
        require(len(ratios) == 2 and 0 < ratios[0] <= ratios[1] < 2, "center_ratio_range is (low, high), within 0 to 2")
        self.resize = None if img_scale is None else Resize(img_scale)
        self.img_scale, (self.low, self.high), self.pad_val, self.prob = img_scale, ratios, pad_val, prob

    def output_size(self, size: Size, rng: np.random.Generator) -> Size:
        return self._canvas(size) if rng.random() < self.prob else size

    def own_matrix(self, size: Size, rng: np.random.Generator) -> np.ndarray:
        return self.resize.geometry(size, rng)[0] if self.resize and rng.random() < self.prob else np.eye(3)

    def mix(self, sample: Sample, rng: np.random.Generator, partner: Partners) -> Sample:
        if rng.random() >= self.prob:
            return sample
        canvas = np.array(self._canvas(sample.size))
        centre = (rng.uniform(self.low, self.high, 2) * canvas / 2).astype(int)
        image, parts = np.full((canvas[1], canvas[0], sample.image.shape[2]), self.pad_val, sample.image.dtype), []
        for number, after in enumerate(np.array([(0, 0), (1, 0), (0, 1), (1, 1)], bool)):
            part = partner() if number else sample
            part = self.resize(part, rng) if self.resize else part
            origin, (width, height) = centre * after, np.where(after, canvas - centre, centre).tolist()
            corner = np.where(after, 0, centre - part.size).tolist()
            part = _Window(corner, image[origin[1] : origin[1] + height, origin[0] : origin[0] + width]).pasted(part)
            parts.append(part.moved(translation(*origin), image))
        return _with_objects_of(parts, image)

    def _canvas(self, size: Size) -> Size:
        return (2 * self.img_scale[0], 2 * self.img_scale[1]) if self.img_scale else size


@TRANSFORMS.register_module()
class MixUp(MixingTransform):
    """With probability `prob`, an even blend with another image, and the objects of both (Zhang et al., 2019).

    The other image keeps its scale. If it is larger, a random part of it is used.
    """

    def __init__(self, pad_val: int = 114, prob: float = 1.0) -> None:
        require(0 <= prob <= 1 and 0 <= pad_val <= 255, "prob is from 0 to 1, and pad_val from 0 to 255")
        self.pad_val, self.prob = pad_val, prob

    def mix(self, sample: Sample, rng: np.random.Generator, partner: Partners) -> Sample:
        if rng.random() >= self.prob:
            return sample
        other = partner()
        corner = -rng.integers(np.maximum(np.subtract(other.size, sample.size), 0) + 1)
        other = _Window(corner.tolist(), np.full(sample.image.shape, self.pad_val, sample.image.dtype)).pasted(other)
        rows = (each.image.reshape(each.size[1], -1) for each in (sample, other))  # for any number of bands
        blend = cv2.addWeighted(next(rows), 0.5, next(rows), 0.5, 0)
        return _with_objects_of([sample, other], blend.reshape(sample.image.shape))


def _with_objects_of(parts: Sequence[Sample], image: np.ndarray) -> Sample:
    corners, labels, ignored = map(np.concatenate, zip(*((p.corners, p.labels, p.ignored) for p in parts), strict=True))
    fields = Fields.cat([part.fields for part in parts])
    return replace(parts[0], image=image, corners=corners, labels=labels, ignored=ignored, fields=fields)
