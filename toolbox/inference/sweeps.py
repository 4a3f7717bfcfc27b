"""The ways to take a model over a dataset, each process doing its share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar

from toolbox.data.dataset import Dataset
from toolbox.data.loading.loader import TestBatches, Workers
from toolbox.deferred import torch
from toolbox.errors import ToolboxError
from toolbox.inference.images import Backend
from toolbox.structures import Batch

Step = Callable[[Any], tuple[list[Any], dict[str, float]]]
"""From a batch to its predictions and losses."""


def own_share(count: int) -> range:
    """The numbers below `count` that fall to this process."""
    group = torch.distributed
    in_group = group.is_available() and group.is_initialized()
    return range(group.get_rank(), count, group.get_world_size()) if in_group else range(count)


class Sweep(ABC):
    gives_losses: ClassVar[bool]

    @abstractmethod
    def batches(self, model: Backend) -> Generator[tuple[list[int], Any], None, None]:
        """This process's batches, each after the indices of the samples in it. Close it when done."""

    @abstractmethod
    def step(self, model: Any, with_losses: bool) -> Step: ...


@dataclass(frozen=True)
class InBatches(Sweep):
    dataset: Dataset
    workers: Workers
    batch_size: int

    gives_losses = True

    def batches(self, model: Backend) -> Generator[tuple[list[int], Batch], None, None]:
        batches = TestBatches(self.dataset, self.batch_size, model.size_divisor)
        numbers = own_share(len(batches))
        weights = model.parameters() if isinstance(model, torch.nn.Module) else iter(())
        with closing(self.workers.load(batches, numbers, next(weights, torch.empty(0)).device)) as loaded:
            for number, batch in zip(numbers, loaded, strict=True):
                if isinstance(batch, ToolboxError):
                    raise batch
                yield batches.members[number], batch

    def step(self, model: Any, with_losses: bool) -> Step:
        def predict_with_losses(batch: Batch) -> tuple[list[Any], dict[str, float]]:
            predictions, losses = model.predict_with_losses(batch)
            return predictions, {name: float(value) for name, value in model.parse_losses(losses)[1].items()}

        return predict_with_losses if with_losses else lambda batch: (model.predict(batch), {})
