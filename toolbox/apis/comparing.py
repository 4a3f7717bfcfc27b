"""`tbx compare`: runs on the same images, and whether their differences are more than noise."""

import logging
import re
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np

from toolbox import storage
from toolbox.apis.evaluation import Evaluation
from toolbox.apis.loading import read_model, restore_backend
from toolbox.apis.training import INCIDENTAL
from toolbox.config import differences
from toolbox.engine.checkpoint import LAST
from toolbox.engine.scoring import Scorer, Scores, headlines
from toolbox.errors import InputError
from toolbox.evaluation.table import plain_table
from toolbox.logs import with_progress

logger = logging.getLogger(__name__)

RESAMPLES, FEWEST_IMAGES = 300, 5
_LOGGED = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (iter |validation )?", re.MULTILINE)
_CELL = 40  # characters


@dataclass(frozen=True)
class _Run:
    config: dict[str, Any]
    scorer: Scorer
    scores: Scores
    row: dict[str, Any]


def compare(names: Sequence[str], data: str | None, split: str | None, device: str | None) -> dict[str, Any]:
    """`names` are work directories or model files. Each is compared with the first."""
    runs = [_scored(name, Evaluation(data, split, None, device, None)) for name in names]
    first, metric = runs[0], runs[0].scorer.metric
    images, labels = _images(first), _labels(first)
    for name, run in zip(names, runs, strict=True):
        if type(run.scorer.dataset.truth) is not type(first.scorer.dataset.truth) or _images(run) != images:
            raise InputError(
                f"{name} and {names[0]} are scored on different images. Choose the same with --data and --split."
            )
        if _labels(run) != labels:
            raise InputError(
                f"{name} and {names[0]} are scored against different labels, or kinds of boxes, so their scores cannot"
                " be compared. Name one set of labels with --data."
            )
        if shared := run.row.get("shared_images"):
            logger.warning("%s was trained on %d of the scored images, so its score is too high.", name, shared)
    count, resampled = len(first.scores.predictions), []
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES * (count >= FEWEST_IMAGES), count))
    for draw in with_progress(draws.tolist(), "Resampling"):
        pairs = (
            (run.scorer.dataset.truth.take_images(draw), [run.scores.predictions[at] for at in draw]) for run in runs
        )
        resampled.append([metric.headline_of(*pair) for pair in pairs])
    table = np.array(resampled, float).reshape(-1, len(runs))
    table = table[np.isfinite(table).all(1)]
    values = [metric.headline_of(run.scorer.dataset.truth, run.scores.predictions) or 0.0 for run in runs]
    for at, run in enumerate(runs):
        interval, gap = (
            np.quantile(each, [0.025, 0.975]).tolist() if len(table) else None
            for each in (table[:, at], table[:, at] - table[:, 0])
        )
        run.row.update({metric.headline: values[at], "interval": interval})
        if at:
            more = None if gap is None else gap[0] > 0 or gap[1] < 0
            run.row.update(difference=values[at] - values[0], difference_interval=gap, more_than_noise=more)
    keys = dict.fromkeys(key for run in runs[1:] for key, _, _ in differences(first.config, run.config))
    settings = {
        key: [_at(run.config, key) for run in runs] for key in keys if not set(key.split(".")) & set(INCIDENTAL)
    }
    return {"headline": metric.headline, "images": count, "runs": [run.row for run in runs], "config": settings}


def as_text(comparison: dict[str, Any]) -> str:
    headline, runs = comparison["headline"], comparison["runs"]
    rows = [["run", headline, "training, min", "ms an image", "against 1", "95% interval", "more than noise"]]
    for number, run in enumerate(runs, 1):
        gap, verdict = (
            run.get("difference_interval"),
            {True: "yes", False: "no", None: "n/a"}[run.get("more_than_noise")],
        )
        against = (
            [f"{run['difference']:+.3f}", gap and f"{gap[0]:+.3f} to {gap[1]:+.3f}", verdict]
            if number > 1
            else [""] * 3
        )
        times = (None if run[key] is None else f"{run[key]:,.1f}" for key in ("training_minutes", "milliseconds"))
        rows.append([f"{number} {run['name']}", run[headline], *times, *against])
    keys = [[key, *map(_cell, values)] for key, values in comparison["config"].items()]
    return "\n".join(
        [
            plain_table(rows),
            f"The interval is from resampling the {comparison['images']} images. Another seed adds noise of its own."
            if runs[0]["interval"]
            else f"An interval needs {FEWEST_IMAGES} images or more.",
            plain_table([["config key", *range(1, len(runs) + 1)], *keys]) if keys else "The configs are the same.",
        ]
    )


def _scored(name: str, evaluation: Evaluation) -> _Run:
    is_file = storage.suffix(name) in (".pth", ".onnx")
    source = name if is_file else f"{name.rstrip('/')}/{LAST}"
    logger.info("Scoring %s", source)
    builder = evaluation.open(checkpoint := read_model(source), source)
    moments: list[tuple[float, int]] = []

    def observe(event: str, outputs: Sequence[Any] = (), **details: Any) -> None:
        moments.append((time.perf_counter(), len(outputs)))

    model = restore_backend(checkpoint, builder.config, evaluation.facts, source, evaluation.device)
    scores = evaluation.scorer(model, observer=observe, show_progress=True)
    each = [1000 * (end - start) / images for (start, _), (end, images) in pairwise(moments) if images]
    row = {
        "name": name,
        "training_minutes": None if is_file else _minutes(name),
        "milliseconds": statistics.median(each),
    }
    metrics = {
        key: value for key, value in scores.metrics.items() if isinstance(value, float) or key == "shared_images"
    }
    metrics |= headlines(scores.metrics, evaluation.scorer.metric.headline)
    return _Run(checkpoint["config"], evaluation.scorer, scores, row | metrics)


def _minutes(folder: str) -> float | None:
    """By its log, less the pauses before it was resumed."""
    with suppress(OSError, ValueError):
        lines = _LOGGED.findall(storage.read_bytes(f"{folder.rstrip('/')}/train.log").decode(errors="replace"))
        moments = [(datetime.fromisoformat(moment), is_work) for moment, is_work in lines]
        return sum((end - start).total_seconds() for (start, _), (end, is_work) in pairwise(moments) if is_work) / 60
    return None


def _images(run: _Run) -> list[str]:
    return [storage.file_name(run.scorer.dataset.name(index)) for index in range(len(run.scorer.dataset))]


def _labels(run: _Run) -> tuple[Any, ...]:
    """What a run's answers are held against, in the terms that any of the tasks has."""
    truth = (dataset := run.scorer.dataset).truth
    names = [truth.classes[label].casefold() for label in getattr(truth, "labels", ())]
    corners = np.round(getattr(truth, "corners", ())).tolist()
    return names, corners, list(getattr(truth, "texts", ())), getattr(dataset, "box_type", None)


def _at(value: Any, key: str) -> Any:
    for part in key.split("."):
        if isinstance(value, list | tuple) and part.isdecimal():
            value = dict(enumerate(value)).get(int(part))
        else:
            value = value.get(part) if isinstance(value, dict) else None
    return value


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple) and value and all(isinstance(each, dict) for each in value):
        value = ", ".join(str(each.get("type")) for each in value)
    text, half = "" if value is None else str(value), (_CELL - 3) // 2
    return text if len(text) <= _CELL else f"{text[:half]}...{text[-half:]}"
