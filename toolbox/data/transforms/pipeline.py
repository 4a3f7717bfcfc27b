"""Transforms in a chain."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from toolbox.arguments import Spec
from toolbox.data.sample import Sample, Size
from toolbox.data.seeding import Draw
from toolbox.data.transforms.base import GeometricTransform, MixingTransform, Transform
from toolbox.data.transforms.placing import RandomCrop
from toolbox.data.transforms.resize import Resize
from toolbox.registry import TRANSFORMS

Source = Callable[[np.random.Generator], Sample]
"""Gives a random sample of the dataset, as it is on disk."""


class Pipeline:
    """Transforms in order, each with randomness of its own."""

    def __init__(self, steps: Sequence[Spec]) -> None:
        self.steps: list[Transform] = [TRANSFORMS.build(step) for step in steps]

    def __call__(self, sample: Sample, draw: Draw, source: Source | None = None) -> Sample:
        return self._through(len(self.steps), sample, draw, source)

    def output_size(self, size: Size, draw: Draw) -> Size:
        for number, step in enumerate(self.steps):
            size = step.output_size(size, draw.rng(number, step.per_batch))
        return size

    def matrix(self, size: Size, draw: Draw) -> np.ndarray:
        """All geometric steps in one, found without pixels. Steps that follow the objects may shift it."""
        matrix = np.eye(3)
        for number, step in enumerate(self.steps):
            rng = partial(draw.rng, number, step.per_batch)
            if isinstance(step, GeometricTransform):
                own, size = step.geometry(size, rng())
            else:
                own = step.own_matrix(size, rng()) if isinstance(step, MixingTransform) else np.eye(3)
                size = step.output_size(size, rng())
            matrix = own @ matrix
        return matrix

    def shrinking(self, size: Size) -> int:
        """By how much an image may be shrunk beforehand: its sides stay whole, and the first step still averages."""
        first = self.steps[0] if self.steps else None
        if not isinstance(first, Resize) or first.interpolation != "auto":
            return 1
        ratio = first.geometry(size, Draw(0).rng(0))[0].diagonal()[:2].max()
        return max(n for n in (1, 2, 4, 8) if n == 1 or (n * ratio < 0.5 and not size[0] % n and not size[1] % n))

    def without_mixing(self) -> "Pipeline":
        plain = Pipeline([])
        plain.steps = [step for step in self.steps if not isinstance(step, MixingTransform)]
        return plain

    def _through(self, stop: int, sample: Sample, draw: Draw, source: Source | None) -> Sample:
        # Our transforms leave their input alone, and another might write on what a cache keeps.
        if isinstance(sample.image, np.ndarray) and not all(_is_ours(step) for step in self.steps):
            sample = replace(sample, image=np.require(sample.image, requirements="W"))
        for number, step in enumerate(self.steps[:stop]):
            rng = draw.rng(number, step.per_batch)
            sample = sample if getattr(step, "only_slices", False) else _decoded(sample)
            if source and isinstance(step, MixingTransform):
                sample = step.mix(sample, rng, partial(self._partner, number, draw, source, rng))
            elif isinstance(step, Transform) and RandomCrop in map(type, self.steps[number + 1 : number + 2]):
                sample = step.before_slicing(sample, rng)
            else:
                sample = step(sample, rng)
        return _decoded(sample)

    def _partner(self, stop: int, draw: Draw, source: Source, rng: np.random.Generator) -> Sample:
        """It takes a random place far along the stream, and so is augmented in a way of its own."""
        return self._through(stop, source(rng), replace(draw, position=int(rng.integers(2**62))), source)


def _is_ours(step: Transform) -> bool:
    return type(step).__module__.startswith("toolbox.")


def _decoded(sample: Sample) -> Sample:
    return sample if isinstance(sample.image, np.ndarray) else replace(sample, image=np.asarray(sample.image))
