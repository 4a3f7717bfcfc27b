"""`tbx train --data PATH` with no config: writes one that suits the data, the device and the time."""

import logging
import math
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch

from toolbox import storage
from toolbox.apis.pretrained import is_published, read_any_checkpoint
from toolbox.arguments import Spec
from toolbox.config import apply_overrides
from toolbox.config.keys import DEFAULTS
from toolbox.data.formats.choice import place_and_formats
from toolbox.data.io.folders import walk
from toolbox.engine.builder import Builder, task_of
from toolbox.engine.checkpoint import ForeignCheckpointError, Reader, read_plain
from toolbox.engine.costs import LONG_PREDICTION, Costs, gflops, measure_costs, prediction_seconds
from toolbox.engine.hardware import choose_device, cpu_has_bfloat16
from toolbox.engine.workdir import FITTED_HEADER
from toolbox.errors import InputError, did_you_mean
from toolbox.logs import logging_to
from toolbox.memory import memory_bytes
from toolbox.storage import Location
from toolbox.tasks.base import Task, every_task, naming_other_tasks, tasks_held
from toolbox.tasks.plans import Plan, Request, Start
from toolbox.version import __version__

logger = logging.getLogger(__name__)

DEFAULT_TIME = "10m"
LEAST_SECONDS, LEAST_STEPS = 30, 20
IMPORTING, PER_VALIDATION = 6.0, 2.5  # seconds: before anything runs; for the metrics, the report and the checkpoints
CACHE_MB = 6144  # at most, and at most a third of the machine's memory
USUAL_FOR_CACHE, MOST_FOR_CACHE = 0.5, 0.6  # of the time
TIME_TO_THINK_AGAIN = 300  # seconds
BFLOAT16, WORTH_BFLOAT16 = {"optim_wrapper.dtype": "bfloat16"}, 1.25  # timings are noisy
KEPT_FOR = 3600
"""Timings vary, so for so many seconds the same request on the same data gets the same config."""


def fit(
    data: Location,
    time_limit: str | float | None = None,
    *,
    prefer: str | None = None,
    task: str | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    load_from: Location | None = None,
    device: str | None = None,
    overrides: Spec | None = None,
    bands: Sequence[int] | None = None,
    read: Reader = read_plain,
) -> Path:
    """The config's file, in the cache. It is timed under the `overrides` that the run will lay over it."""
    seconds, place = seconds_in(time_limit or DEFAULT_TIME), choose_device(device)
    if prefer not in (None, "accuracy", "speed"):
        raise InputError(f"--prefer: expected accuracy or speed, got {prefer!r}.")
    path = storage.local_dataset(data)
    goal: Literal["accuracy", "speed"] = "speed" if prefer == "speed" else "accuracy"
    request = Request(storage.absolute(data), train_split, val_split, seconds, goal, task, place.type == "cpu", 0)
    request = replace(request, bands=bands and list(bands))
    start = _start(load_from, read) if load_from else None
    started = time.perf_counter()  # after any download
    key = repr((request, start, __version__, str(place), torch.get_num_threads(), overrides or {}, _state(path)))
    file = storage.cache_folder("fitted", key) / "config.py"
    if file.exists() and time.time() - file.stat().st_mtime < KEPT_FOR:
        return file

    logger.info("Fitting a recipe to %s", data)
    request = replace(request, gflops=gflops(place), cache_mb=min(CACHE_MB, memory_bytes() // 3 // 2**20))
    with logging_to(level=logging.ERROR):  # training opens the data again, and says what there is to say
        kind = _task_for(path, task)
        if start and (theirs := task_of(start.config)) not in (None, kind.name):
            raise InputError(f"{load_from}: its model is for {theirs}, and {data} is {kind.name} data.")

        def timed(request: Request) -> tuple[Plan, Builder, Costs]:
            plan = kind.plan_from(request, start) if start else kind.plan(request)
            plan.choose("The data that was surveyed. --data replaces it.", request.dataset_keys)
            return plan, *_in_faster_precision(plan, overrides or {}, place, seconds)

        plan, builder, costs = timed(request)
        if slower := corrected(request, plan.views, costs):
            plan, builder, costs = timed(slower)
        if plan.rival and costs.prediction < LONG_PREDICTION:
            own, other = (
                prediction_seconds(each, place, plan.rival[1]) for each in (builder, Builder(plan.rival[0].config()))
            )
            word = "accuracy" if goal == "speed" else "speed"
            plan.reason += (
                f" It predicts an image in {1000 * own:.0f} ms here; with --prefer {word}, in {1000 * other:.0f} ms."
            )
        else:
            plan.reason += f" It predicts an image in about {1000 * costs.prediction:.0f} ms here."
    for warning in plan.warnings:
        logger.warning("%s", warning)
    spent = IMPORTING + time.perf_counter() - started
    _fit_length(plan, costs, builder.config["global_batch_size"], seconds, spent)
    file.parent.mkdir(parents=True, exist_ok=True)
    storage.write_atomically(file, (FITTED_HEADER + plan.text()).encode())
    return file


def _in_faster_precision(plan: Plan, overrides: Spec, device: torch.device, seconds: float) -> tuple[Builder, Costs]:
    """A CPU's bfloat16 instructions make some networks faster and others slower, so both are timed."""
    builder, costs = _measured(plan, overrides, device, seconds)
    if device.type == "cpu" and cpu_has_bfloat16() and "dtype" not in builder.config["optim_wrapper"]:
        mixed = _measured(plan, {**overrides, **BFLOAT16}, device, seconds)
        if (gain := costs.step / mixed[1].step) >= WORTH_BFLOAT16:
            plan.choose(f"A step is {gain:.1f} times as fast in bfloat16 here.", BFLOAT16)
            return mixed
    return builder, costs


def _measured(plan: Plan, overrides: Spec, device: torch.device, seconds: float) -> tuple[Builder, Costs]:
    """A batch that the device cannot hold is halved in the `plan`, and its gradients accumulated."""
    while True:
        builder = Builder(apply_overrides(plan.config(), overrides))
        try:
            with naming_other_tasks(builder.training_data()[0]):
                return builder, measure_costs(builder, device, seconds)
        except torch.OutOfMemoryError:
            held = builder.config["max_batch_per_device"] or builder.config["global_batch_size"]
            if held == 1 or "max_batch_per_device" in overrides:
                raise
            plan.choose(f"{held} images at once do not fit in memory.", {"max_batch_per_device": -(-held // 2)})


def corrected(request: Request, views: int, costs: Costs) -> Request | None:
    """With the device's true speed, if filling the cache would leave too little time to learn.

    A network gets from a half to three quarters of the rate of square matrices, as the processor and its neighbours go.
    """
    share = (views * costs.images + costs.validation_images) * costs.first_sight / request.seconds
    if share <= MOST_FOR_CACHE or request.seconds < TIME_TO_THINK_AGAIN:
        return None
    return replace(request, gflops=request.gflops * USUAL_FOR_CACHE / share)


def seconds_in(text: str | float) -> float:
    """From "90s", "10m", "1.5h" or "1h30m". A number, in Python, is seconds."""
    seconds = text
    if isinstance(seconds, str):
        part = r"\s*(\d+(?:\.\d+)?)\s*(?:(h)(?:ours?|rs?)?|(m)(?:inutes?|ins?)?|(s)(?:econds?|ecs?)?)"
        if not re.fullmatch(f"(?:{part})+\\s*", seconds, re.IGNORECASE):
            raise InputError(f"--time: expected a number with its unit, such as 90s, 10m or 1h30m, got {text!r}.")
        units = re.findall(part, seconds, re.IGNORECASE)
        seconds = sum(float(number) * (3600 if hours else 60 if minutes else 1) for number, hours, minutes, _ in units)
    if not LEAST_SECONDS <= seconds < 10**8:
        raise InputError(f"--time: expected {LEAST_SECONDS}s or more, got {text!r}.")
    return float(seconds)


def _start(source: Location, read: Reader) -> Start:
    try:
        config = read_any_checkpoint(source, read)["config"]
    except ForeignCheckpointError as error:
        raise InputError(f"{source}: it does not say what model it is of. Name that model's config too.") from error
    return Start(str(source) if is_published(source) else storage.absolute(source), DEFAULTS | config)


def _task_for(path: Path, word: str | None) -> Task:
    known = {name: task for task in every_task() for name in (task.name, *task.learns)}
    if word is not None and word not in known:
        raise InputError(f"--task: expected one of {', '.join(known)}, got {word!r}.{did_you_mean(word, known)}")
    # If nothing reads the data, the first task's reader says why.
    return known[word] if word else (tasks_held(path) or [known["boxes"]])[0]


def _state(path: Path) -> list[tuple[Path, int, int]]:
    """Changes when a file of the dataset does."""
    path, _ = place_and_formats(path)
    files = [path] if path.is_file() else [folder / name for folder, names in walk(path) for name in names]
    return [(file, (status := os.lstat(file)).st_size, status.st_mtime_ns) for file in files]


def _fit_length(plan: Plan, costs: Costs, batch: int, seconds: float, spent: float) -> None:
    scored = costs.validation_images
    if scored * costs.prediction > 0.2 * seconds:
        scored = max(int(0.15 * seconds / costs.prediction), 1)
        plan.choose("There is no time to validate on all. `tbx test` does.", {"val_cfg.max_samples": scored})
    again = scored * costs.validation + PER_VALIDATION
    validations = 1 + min(int(0.03 * seconds / again), 9)
    left = seconds - spent - costs.start - scored * costs.prediction - PER_VALIDATION - (validations - 1) * again
    # A short run ends before it has seen every view.
    steps = max(
        (left - plan.views * costs.images * costs.first_sight) / costs.step,
        left / (costs.step + batch * costs.first_sight),
    )
    if steps < LEAST_STEPS:
        logger.warning("--time: %g s is too short for this data here. The run takes %d steps.", seconds, LEAST_STEPS)
    steps = int(float(f"{max(steps, LEAST_STEPS):.3g}"))
    warm_up = min(max(steps // 20, 5), 500)
    plan.choose(
        f"A step takes {1000 * costs.step:.0f} ms here, so {seconds / 60:g} minutes allow for"
        f" {steps * batch / costs.images:.1f} passes over the data.",
        {"train_cfg": {"max_iters": steps, "val_interval": -(-steps // validations)}},
    )
    schedule = [
        {"type": "LinearLR", "start_factor": 0.02, "end": warm_up},
        {"type": "CosineAnnealingLR", "begin": warm_up, "eta_min_ratio": 0.02},
    ]
    plan.choose("The rate rises, then falls over that length.", {"param_scheduler": schedule})
    hooks = {"logger": {"interval": max(steps // 30, 1)}, "checkpoint": {"interval": math.ceil(12 / costs.step) * 10}}
    plan.choose("A checkpoint about every two minutes.", {"default_hooks": hooks})
