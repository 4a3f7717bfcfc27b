"""`tbx export --int8`: as many layers in 8 bits as the score allows."""

import logging
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from toolbox import storage
from toolbox.apis.evaluation import Evaluation
from toolbox.apis.exporting import CPU
from toolbox.config import apply_overrides
from toolbox.data.loading.loader import TrainBatches
from toolbox.data.loading.sampler import SampleStream, divide_batch
from toolbox.deploy.files import parse_exported
from toolbox.deploy.runtime import OnnxBackend
from toolbox.engine.builder import Builder
from toolbox.engine.checkpoint import Checkpoint
from toolbox.engine.scoring import headlines
from toolbox.errors import InputError, ToolboxError
from toolbox.evaluation.table import plain_table
from toolbox.inference.sweeps import InBatches
from toolbox.logs import logging_to
from toolbox.storage import Location

logger = logging.getLogger(__name__)

CALIBRATION_IMAGES, TIMINGS = 64, 21
SETTLE = 0.05  # seconds for the other session's threads to stop spinning


@dataclass
class Int8:
    """For `export`'s `shrink`. Afterwards, `trade` has the figures of both files."""

    data: Location | None = None
    max_loss: float = 0.01
    trade: dict[str, Any] = field(default_factory=dict)

    def __call__(self, network: Any, finish: Callable[[Any], bytes], checkpoint: Checkpoint) -> bytes:
        from toolbox.deploy.quantising import by_sensitivity, optimised, quantised

        network = optimised(network)
        evaluation, whole = Evaluation(self.data, None, None, "cpu", None), finish(network)

        def score(file: bytes) -> dict[str, float]:
            metrics = evaluation(parse_exported(file, "the export"), "the export").metrics
            return headlines(metrics, evaluation.scorer.metric.headline)

        logger.info("Scoring the float file.")
        best, feeds = score(whole), self._feeds(network, checkpoint, parse_exported(whole, "the export")["pad_to"])
        order, floats, headline = by_sensitivity(network, feeds), 0, next(iter(best))
        while floats < len(order):
            logger.info(
                "Calibrating and scoring, with %d of %d convolutions in 8 bits.", len(order) - floats, len(order)
            )
            small = finish(quantised(network, feeds, order[floats:]))
            own = score(small)
            loss, headline = max((best[name] - own[name], name) for name in best)
            if loss <= self.max_loss:
                break
            logger.info("That loses %.4f %s.", loss, headline)
            floats = max(2 * floats, 2)
        else:
            raise ToolboxError(
                f"--int8: no part of this model keeps its {headline} within {self.max_loss:g}, so nothing was written."
                " Raise --max-loss, or leave out --int8."
            )
        times = _milliseconds([whole, small], evaluation, feeds)
        self.trade = {
            name: {**value, "megabytes": len(file) / 1e6, "milliseconds": taken}
            for name, value, file, taken in zip(("float", "int8"), (best, own), (whole, small), times, strict=True)
        }
        self.trade["convolutions"] = {"int8": len(order) - floats, "kept_in_float": floats}
        return small

    def table(self) -> str:
        (*scores, _, _), counts = self.trade["float"], self.trade["convolutions"]
        rows = [[name, *self.trade[name].values()] for name in ("float", "int8")]
        return (
            plain_table([["file", *scores, "MB", "ms an image"], *rows])
            + f"\n{counts['int8']} convolutions are in 8 bits. {counts['kept_in_float']} sensitive ones are not, nor"
            " are the last."
        )

    def _feeds(self, network: Any, checkpoint: Checkpoint, pad_to: int) -> list[dict[str, np.ndarray]]:
        """Training images, as the model saw them."""
        config, keys = checkpoint["config"], "train_dataloader.dataset"
        own = config["train_dataloader"]["dataset"]
        if self.data is not None:
            config = apply_overrides(
                config, {f"{keys}.data_root": str(self.data), "val_dataloader.dataset.data_root": None}
            )
        elif storage.is_url(own.get("data_root") or ""):
            raise InputError(
                f"--int8: the checkpoint's data is at {own['data_root']}. If you trust that, give it as --data."
            )
        inputs = {each.name for each in network.graph.input}
        if "sizes" not in inputs:
            config = apply_overrides(
                config, {f"{keys}.pipeline": [*own["pipeline"], *config["val_dataloader"]["dataset"]["pipeline"]]}
            )
        builder = Builder(config)
        dataset = builder.training_data()[0]
        dataset.earlier = checkpoint["facts"]
        with logging_to(level=logging.ERROR):
            dataset.open_for_training(builder.scorer().dataset)
        step = pad_to if "sizes" in inputs else 1
        batches = TrainBatches(dataset, SampleStream(dataset.groups(), 1, seed=0), divide_batch(1, 1, 0, None), step)
        others = {"score_thr": np.array(0.3, np.float32), "frame": np.zeros(6, np.float32)}
        given = (
            {"images": b.inputs.numpy(), "sizes": b.sizes.numpy(), **others}
            for (b,) in map(batches.__getitem__, range(CALIBRATION_IMAGES))
        )
        return [{name: feed[name] for name in inputs} for feed in given]


def _milliseconds(files: list[bytes], evaluation: Evaluation, feeds: list[dict[str, np.ndarray]]) -> list[float]:
    """For one image at the stored threshold. The files take turns, so that a busy moment slows both."""
    contents = [parse_exported(file, "the export") for file in files]
    backends, scorer = [OnnxBackend(each, each["facts"], "the export", CPU) for each in contents], evaluation.scorer
    if isinstance(scorer.sweep, InBatches):  # in place of whole scenes, the training windows serve
        with closing(replace(scorer.sweep, batch_size=1).batches(backends[0])) as batches:
            feeds = [
                {"images": batch.inputs.numpy(), "sizes": batch.sizes.numpy()} for _, batch in islice(batches, TIMINGS)
            ]
    times: list[list[float]] = [[] for _ in files]
    for feed in islice(cycle(feeds), TIMINGS):
        for own, backend in zip(times, backends, strict=True):
            time.sleep(SETTLE)
            started = time.perf_counter()
            backend.answer({name: feed[name] for name in ("images", "sizes") if name in feed})
            own.append(1000 * (time.perf_counter() - started))
    return list(map(statistics.median, times))
