"""Predicts a whole dataset and scores it, with the same result on any number of processes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from toolbox.arguments import Spec, require
from toolbox.data.dataset import Dataset
from toolbox.data.loading.loader import Workers
from toolbox.engine import collectives
from toolbox.errors import InputError, ToolboxError
from toolbox.evaluation import Metric, metrics_table
from toolbox.inference.images import Backend
from toolbox.inference.sweeps import InBatches
from toolbox.logs import with_progress
from toolbox.models import Model
from toolbox.models.averaging import this_process_only
from toolbox.tasks import Task, task_named

Part = tuple[list[int], list[Any], dict[str, float]]
"""One batch's samples, their predictions, and its losses."""


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, Any]
    losses: dict[str, float] = field(default_factory=dict)
    predictions: list[Any] = field(default_factory=list)  # one for each sample, on rank 0 alone


def scalars(metrics: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested metrics by dotted name, such as "per_class.ship.AP50"."""
    flat: dict[str, Any] = {}
    for name, value in metrics.items():
        flat |= scalars(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def headlines(metrics: Mapping[str, Any], headline: str) -> dict[str, float]:
    """That score, and then the same of any masks and keypoints."""
    flat = scalars(metrics)
    return {
        name: flat[name] or 0.0 for name in (headline, f"masks.{headline}", f"keypoints.{headline}") if name in flat
    }


class Scorer:
    """`val_cfg` gives `max_samples`, an even spread of at most so many, and `tile`, the settings of `Tiling`."""

    def __init__(
        self,
        dataset: Dataset,
        metric: Metric,
        workers: Workers,
        batch_size: int,
        task: str | None = None,
        max_samples: int | None = None,
        tile: Spec | None = None,
    ) -> None:
        require(max_samples is None or max_samples > 0, "max_samples is above 0")
        if None not in (wanted := getattr(metric, "task", None), dataset.task) and wanted != dataset.task:
            raise InputError(
                f"val_evaluator: {type(metric).__name__} cannot score a {type(dataset).__name__}."
                " Name a metric of the same task, from `tbx list metrics`."
            )
        self.dataset, self.metric, self.max_samples = dataset, metric, max_samples
        self._task, self._plain, self._tile = task_named(task), InBatches(dataset, workers, batch_size), tile
        self.sweep = self._task.sweep(self._plain, tile)

    @property
    def task(self) -> Task:
        """That of the open dataset."""
        return self._task if isinstance(self.dataset.truth, self._task.truth) else Task(self._task.name)

    def table(self, metrics: Mapping[str, Any]) -> str:
        return metrics_table(metrics, getattr(self.metric, "shown", ()))

    def fit_to_data(self) -> None:
        """Call this once the dataset is open."""
        if self._tile is None and self.dataset.tiling:
            self.sweep = self.task.sweep(self._plain, self.dataset.tiling)
        if self.max_samples and len(self.dataset) > self.max_samples:
            self.dataset.keep(np.linspace(0, len(self.dataset) - 1, self.max_samples).round().astype(int).tolist())

    def blank_metrics(self) -> dict[str, Any]:
        """The scores of a model that finds nothing, which shows what keys there will be."""
        return self._metrics([self.dataset.blank_result()] * len(self.dataset))

    def shared_images(self) -> int:
        shared = self.dataset.shared
        return len(shared.intersection(self.dataset.truth.paths.tolist())) if shared else 0

    def _metrics(self, predictions: list[Any]) -> dict[str, Any]:
        """If any images were trained on, also their count, and the result on the others."""
        truth, shared = self.dataset.truth, self.dataset.shared
        metrics = self.metric(truth, predictions)
        if count := self.shared_images():
            metrics["shared_images"] = count
            if others := [row for row, path in enumerate(truth.paths.tolist()) if path not in shared]:
                metrics["without_shared"] = self.metric(truth.take_images(others), [predictions[row] for row in others])
        if self.dataset.unknown_classes:
            metrics["unknown_classes"] = dict(self.dataset.unknown_classes)
        return metrics

    def _with_progress(self, batches: Iterator[tuple[list[int], Any]]) -> Iterator[tuple[list[int], Any]]:
        samples = ((at, each) for each in batches for at in range(len(each[0])))
        return (each for at, each in with_progress(samples, "Scoring", len(self.dataset)) if not at)

    def __call__(
        self,
        model: Backend,
        with_losses: bool = False,
        observer: Callable[..., None] = lambda event, **details: None,
        show_progress: bool = False,
    ) -> Scores:
        """A `ToolboxError` on any process, from the data or the `observer`, is raised on all of them."""
        parts: list[Part] = []
        problem, step = None, self.sweep.step(model.eval() if isinstance(model, Model) else model, with_losses)
        try:
            with torch.no_grad(), this_process_only(), closing(self.sweep.batches(model)) as batches:
                shown = self._with_progress(batches) if show_progress else batches
                for number, (members, batch) in enumerate(shown):
                    observer("before_val_iter", batch_idx=number, data_batch=batch)
                    predictions, losses = step(batch)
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
        predictions = [self.dataset.comparable(by_sample[index]) for index in range(len(by_sample))]

        def summarise() -> tuple[dict[str, Any], dict[str, float]]:
            count = len(predictions)
            losses = {name: sum(len(part[0]) * part[2][name] for part in gathered) / count for name in gathered[0][2]}
            return self._metrics(predictions), losses

        return Scores(*collectives.from_rank_zero(summarise), predictions)
