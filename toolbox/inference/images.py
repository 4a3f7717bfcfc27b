"""Takes images of any size through a pipeline and a backend, a batch at a time."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from toolbox.data.loading.collate import collate_images, padded_size
from toolbox.data.loading.sampler import same_size_batches
from toolbox.data.sample import Sample
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.deferred import torch
from toolbox.structures import Batch

T = TypeVar("T")

BATCHED_BYTES = 2**27
"""A larger image may fill the memory by itself, and waits for no other."""


class Backend(Protocol):
    """What answers a batch: a `Model` in PyTorch, or an exported file in onnxruntime."""

    task: str
    size_divisor: int
    is_imported: bool
    prediction_options: Mapping[str, Any]

    def prediction_settings(self) -> dict[str, Any]: ...

    def predict(self, batch: Batch) -> list[Any]: ...


@dataclass(frozen=True)
class Inference:
    backend: Backend
    pipeline: Pipeline
    batch_size: int

    def __call__(self, images: Iterable[np.ndarray], **options: Any) -> list[Any]:
        return [answer for _, answer in self.stream(images, lambda image: image, **options)]

    def stream(
        self, items: Iterable[T], pixels: Callable[[T], np.ndarray | Sample], **options: Any
    ) -> Iterator[tuple[T, Any]]:
        """Each item with the answer for its `pixels`, in order. It reads no further ahead than one batch."""
        waiting: list[T] = []
        images: list[Sample] = []
        for item in items:
            waiting.append(item)
            images.append(_as_sample(pixels(item)))
            if len(waiting) == self.batch_size or images[-1].image.nbytes > BATCHED_BYTES:
                answers, images = self._answers(images, options), []
                yield from zip(waiting, answers, strict=True)
                waiting = []
        yield from zip(waiting, self._answers(images, options), strict=True)

    def _answers(self, images: Sequence[Sample], options: dict[str, Any]) -> list[Any]:
        backend = copy.copy(self.backend)  # it shares the weights, and other threads keep their own options
        backend.prediction_options = options
        samples = [self.pipeline(image, Draw(0)) for image in images]
        sizes = [padded_size([sample.size], self.backend.size_divisor) for sample in samples]
        answers: dict[int, Any] = {}
        for members in same_size_batches(sizes, self.batch_size):
            batch = collate_images([samples[index] for index in members], sizes[members[0]])
            with torch.inference_mode():
                answers.update(zip(members, backend.predict(batch), strict=True))
        return [answers[index] for index in range(len(images))]


def _as_sample(image: np.ndarray | Sample) -> Sample:
    return image if isinstance(image, Sample) else Sample.unlabelled(image)
