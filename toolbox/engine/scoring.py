"""Predicts a whole dataset and scores it, with the same result on any number of processes."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_rank, get_world_size

from toolbox.arguments import Spec, call_with, require
from toolbox.data.dataset import Dataset
from toolbox.data.detection import DetectionDataset
from toolbox.data.loader import TestBatches, Workers
from toolbox.data.tiling import Tiling
from toolbox.engine import collectives
from toolbox.engine.inference import Inference
from toolbox.errors import ToolboxError
from toolbox.evaluation import Metric
from toolbox.models import Model
from toolbox.models.averaging import this_process_only

Part = tuple[list[int], list[Any], dict[str, float]]
"""One batch's samples, their predictions, and its losses."""


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, Any]
    losses: dict[str, float] = field(default_factory=dict)
    predictions: list[Any] = field(default_factory=list)  # one for each sample, on rank 0 alone


class Scorer:
    """`val_cfg` gives `max_samples`, an even spread of at most so many, and `tile`, the settings of `Tiling`."""

    def __init__(
        self,
        dataset: Dataset,
        metric: Metric,
        workers: Workers,
        batch_size: int,
        max_samples: int | None = None,
        tile: Spec | None = None,
    ) -> None:
        require(max_samples is None or max_samples > 0, "max_samples is above 0")
        require(not tile or isinstance(dataset, DetectionDataset), "only detection can be tiled")
        self.dataset, self.metric, self.workers, self.batch_size = dataset, metric, workers, batch_size
        self.max_samples = max_samples
        self.tiling = call_with(Tiling, tile, "val_cfg.tile") if tile else None

    def cap_samples(self) -> None:
        if self.max_samples and len(self.dataset) > self.max_samples:
            self.dataset.keep(np.linspace(0, len(self.dataset) - 1, self.max_samples).round().astype(int).tolist())

    def blank_metrics(self) -> dict[str, Any]:
        """The scores of a model that finds nothing, which shows what keys there will be."""
        return self.metric(self.dataset.truth, [self.dataset.blank_result()] * len(self.dataset))

    def __call__(
        self,
        model: Model,
        with_losses: bool = False,
        observer: Callable[..., None] = lambda event, **details: None,
    ) -> Scores:
        """A `ToolboxError` on any process, from the data or the `observer`, is raised on all of them."""
        parts: list[Part] = []
        problem = None
        try:
            with torch.no_grad(), this_process_only(), closing(self._batches(model.eval())) as batches:
                for number, (members, batch) in enumerate(batches):
                    observer("before_val_iter", batch_idx=number, data_batch=batch)
                    predictions, losses = self._predict(model, batch, with_losses)
                    parts.append((members, predictions, losses))
                    observer("after_val_iter", batch_idx=number, data_batch=batch, outputs=predictions)
        except ToolboxError as error:
            problem = error
        if problem := collectives.first_error(problem):
            raise problem

        gathered = sorted((part for own in collectives.to_rank_zero(parts) for part in own), key=lambda part: part[0])
        by_sample = {
            index: found for indices, batch, _ in gathered for index, found in zip(indices, batch, strict=True)
        }
        predictions = [by_sample[index] for index in range(len(by_sample))]

        def summarise() -> tuple[dict[str, Any], dict[str, float]]:
            count = len(predictions)
            losses = {name: sum(len(part[0]) * part[2][name] for part in gathered) / count for name in gathered[0][2]}
            return self.metric(self.dataset.truth, predictions), losses

        return Scores(*collectives.from_rank_zero(summarise), predictions)

    def _batches(self, model: Model) -> Generator[tuple[list[int], Any], None, None]:
        """This process's batches, each with the samples in it. To be tiled, a batch is one whole image."""
        if self.tiling and isinstance(self.dataset, DetectionDataset):
            for index in range(get_rank(), len(self.dataset), get_world_size()):
                yield [index], self.dataset.sample(index).image
            return
        batches = TestBatches(self.dataset, self.batch_size, model.size_divisor)
        numbers = range(get_rank(), len(batches), get_world_size())
        with closing(self.workers.load(batches, numbers, next(model.parameters()).device)) as loaded:
            for number, batch in zip(numbers, loaded, strict=True):
                if isinstance(batch, ToolboxError):
                    raise batch
                yield batches.members[number], batch

    def _predict(self, model: Model, batch: Any, with_losses: bool) -> tuple[list[Any], dict[str, float]]:
        if self.tiling and isinstance(self.dataset, DetectionDataset):
            return [Inference(model, self.dataset.pipeline, self.batch_size).tiled(batch, self.tiling)], {}
        if not with_losses:
            return model.predict(batch), {}
        predictions, losses = model.predict_with_losses(batch)
        return predictions, {name: float(value) for name, value in model.parse_losses(losses)[1].items()}
