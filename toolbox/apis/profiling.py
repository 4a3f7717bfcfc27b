"""`tbx profile`."""

import tempfile
import time
from contextlib import closing
from typing import Any

import torch

from toolbox.apis.training import follow_training_data
from toolbox.arguments import Spec
from toolbox.config import apply_overrides, load_config
from toolbox.data.loading.loader import TrainBatches
from toolbox.data.loading.sampler import SampleStream, divide_batch
from toolbox.engine.builder import Builder
from toolbox.engine.hardware import choose_device, compile_parts
from toolbox.engine.optim import build_optim_wrapper
from toolbox.engine.profiling import WARM_UP_STEPS, StepProfiler
from toolbox.errors import InputError
from toolbox.memory import keep_freed_memory
from toolbox.storage import Location
from toolbox.tasks import task_named


def profile(
    config: Location | Spec,
    data: Location | None = None,
    *,
    train_split: str | None = None,
    objects: int | None = None,
    iters: int = 10,
    batch_size: int | None = None,
    device: str | None = None,
    cfg_options: Spec | None = None,
) -> dict[str, Any]:
    """Take a few training steps, and save nothing. With `objects`, or without any data, on generated scenes."""
    settings = load_config(config, dict(cfg_options or {}) | ({"global_batch_size": batch_size} if batch_size else {}))
    builder = Builder(settings)
    builder.check()
    dataset = builder.training_data()[0]
    if objects and data is not None:
        raise InputError("--objects generates scenes for a detector, in place of --data. Leave one of them out.")
    with tempfile.TemporaryDirectory() as scratch:
        place: dict[str, Any] = {"data_root": data, "split": train_split}
        place = {key: value for key, value in place.items() if value is not None}
        if data is None and (data := task_named(dataset.task).example_data(dataset, scratch, objects)):
            place = {"data_root": data, "split": None, "metainfo": None}
            settings = apply_overrides(settings, {"val_dataloader.dataset.split": None})
        settings = apply_overrides(settings, {"train_dataloader.dataset": place})
        return _measure(
            Builder(settings if data is None else follow_training_data(settings)), iters, choose_device(device)
        )


def _measure(builder: Builder, steps: int, device: torch.device) -> dict[str, Any]:
    config, (dataset, workers) = builder.config, builder.training_data()
    facts = dataset.open_for_training(builder.scorer().dataset)
    torch.manual_seed(0)
    keep_freed_memory()
    builder.environment.limit(device)
    # Weights change no timing, so none are downloaded.
    model = builder.environment.place(builder.model(facts), device).train()
    compile_parts(model, config["compile"])
    optimizer = build_optim_wrapper(config["optim_wrapper"], model)
    for group in optimizer.param_groups:
        group["lr"] = 0.0  # without its warm-up the run could diverge, and skip its steps

    stream = SampleStream(dataset.groups(), config["global_batch_size"], seed=0)
    shares = divide_batch(stream.batch_size, 1, 0, config["max_batch_per_device"])
    batches = TrainBatches(dataset, stream, shares, model.size_divisor)
    profiler = StepProfiler(model, optimizer, shares)
    prefetched, steps = workers.count(device) * workers.prefetch_factor, max(steps, 2 * workers.count(device))
    # The workers must stay as busy as in a run until the last step.
    with closing(workers.load(batches, range(WARM_UP_STEPS + 2 * prefetched + steps + 1), device)) as loaded:
        phases, memory = profiler.phases(loaded, steps, prefetched), profiler.peak_memory()
        convolutions = None if config["compile"] else profiler.convolution_share(loaded)
    costs: list[float] = []
    objects: list[int] = []
    for iteration in range(5):
        start = time.perf_counter()
        parts = batches[iteration]
        costs.append(time.perf_counter() - start)
        objects += map(task_named(dataset.task).objects_in, parts)
    return {
        "device": str(device),
        "images": stream.batch_size,
        "objects_per_image": sum(objects) / (len(costs) * stream.batch_size) if any(objects) else None,
        "step_seconds": sum(phases.values()),
        "phase_seconds": phases,
        "batch_seconds": sorted(costs)[len(costs) // 2],
        "convolution_share": convolutions,
        "peak_memory_bytes": memory,
        "bottleneck": max(phases, key=phases.__getitem__),
    }
