"""How long a config's work takes on the device at hand."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch

from toolbox.data.dataset import Dataset
from toolbox.data.loading.loader import TrainBatches, val_batch_size
from toolbox.data.loading.sampler import SampleStream, divide_batch
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.engine.builder import Builder
from toolbox.engine.hardware import fastest_dtype
from toolbox.engine.optim import build_optim_wrapper
from toolbox.engine.profiling import StepProfiler
from toolbox.inference.images import Inference
from toolbox.inference.predictor import Loaded
from toolbox.inference.sweeps import InBatches
from toolbox.memory import keep_freed_memory
from toolbox.tasks import task_named

TIMED_SECONDS = 3.0  # in each 250 s of a run, since speed comes and goes
LEAST_BATCHES, MOST_BATCHES = 3, 48
LONG_PREDICTION = 8.0  # seconds, which are not spent again for a better timing
WITH_HOOKS = 1.1  # times a bare step


@dataclass(frozen=True)
class Costs:
    """In seconds."""

    start: float  # to open the data and build the model
    step: float  # on samples that have been seen before
    first_sight: float  # more for each sample that is not yet in a cache
    prediction: float  # for an image
    validation: float  # for an image that has been validated before
    images: int  # each once, however often it is repeated
    validation_images: int


def measure_costs(builder: Builder, device: torch.device, seconds: float) -> Costs:
    """For a run of so many `seconds`, a little of which this may take. The weights are random."""
    started, config = time.perf_counter(), builder.config
    (dataset, workers), scorer = builder.training_data(), builder.scorer()
    facts = dataset.open_for_training(scorer.dataset)
    scorer.fit_to_data()
    keep_freed_memory()
    with torch.random.fork_rng(devices=[]):
        model = builder.environment.place(builder.model(facts), device).train()
        optimizer = build_optim_wrapper(config["optim_wrapper"], model)
        for group in optimizer.param_groups:
            group["lr"] = 0.0
        stream = SampleStream(dataset.groups(), config["global_batch_size"], seed=0)
        shares = divide_batch(stream.batch_size, 1, 0, config["max_batch_per_device"])
        batches, profiler = (
            TrainBatches(dataset, stream, shares, model.size_divisor),
            StepProfiler(model, optimizer, shares),
        )
        # On a CPU a worker takes a core, for which the other threads wait. Beside a GPU, workers must only keep up.
        count = workers.count(device)

        def step(iteration: int) -> float:
            begun = time.perf_counter()
            loaded = iter([batches[iteration]])
            loading, network = time.perf_counter() - begun, _seconds(lambda: profiler.step(loaded), device)
            if not count:
                return network + loading
            return max(network + loading / count * (device.type == "cpu"), loading / count)

        step(0)  # kernels compile, and the optimizer takes its memory
        start = time.perf_counter() - started
        order = [1 + at for at in balanced([math.prod(batches.size(stream[1 + at])) for at in range(MOST_BATCHES)])]
        half = TIMED_SECONDS * max(seconds / 250, 1) / 2
        first: list[float] = []
        while len(first) < LEAST_BATCHES or (4 * sum(first) < half and len(first) < MOST_BATCHES):
            first.append(step(order[len(first)]))
        # Not straight after their first time, when the processor would still hold them.
        again: list[float] = []
        while len(again) < len(first) or (sum(again) < half and len(again) < MOST_BATCHES):
            again.append(step(order[len(again) % len(first)]))
        with torch.no_grad(), closing(scorer.sweep.batches(model.eval())) as validation:
            score, some = scorer.sweep.step(model, with_losses=True), list(islice(validation, 2))
            warming = _seconds(partial(score, some[0][1]), device)
            if warming > max(LONG_PREDICTION, 0.03 * seconds):  # such as a large scene's
                prediction = repeated = warming / len(some[0][0])
            else:
                start, (members, batch) = start + warming, some[-1]  # more kernels compile
                prediction, repeated = (_seconds(partial(score, batch), device) / len(members) for _ in range(2))
        reading = _reading_seconds(scorer.dataset, device, count) if isinstance(scorer.sweep, InBatches) else 0.0
    usual, gap = statistics.fmean(again), statistics.median(a - b for a, b in zip(first, again, strict=False))
    first_sight = gap / stream.batch_size if gap > 0.2 * usual else 0.0
    counts = dataset.distinct(), len(scorer.dataset)
    return Costs(start, WITH_HOOKS * usual, first_sight, prediction + reading, repeated + reading, *counts)


def _reading_seconds(dataset: Dataset, device: torch.device, workers: int) -> float:
    draws = [Draw(index) for index in range(max(len(dataset) - 3, 0), len(dataset))]
    each = (_seconds(partial(dataset.batch, [draw], dataset.input_size(draw)), device) for draw in draws)
    return statistics.median(each) / (1 if device.type == "cpu" else max(workers, 1))


def balanced(pixels: Sequence[int]) -> list[int]:
    """Positions, in an order whose every beginning has about the mean size. Few batches are timed, and sizes vary."""
    mean, excess, waiting, order = statistics.fmean(pixels), 0.0, set(range(len(pixels))), []
    while waiting:
        order.append(min(waiting, key=lambda at: (abs(excess + pixels[at] - mean), at)))
        waiting.remove(order[-1])
        excess += pixels[order[-1]] - mean
    return order


def prediction_seconds(builder: Builder, device: torch.device, image: str) -> float:
    """From the file of an `image` to its answer."""
    config, facts = builder.config, builder.training_data()[0].example_facts
    pipeline = Pipeline(config["val_dataloader"]["dataset"].get("pipeline", ()))
    with torch.random.fork_rng(devices=[]):
        model = builder.environment.place(builder.model(facts), device, only_predicts=True).eval()
    task, inference = (
        task_named(model.task),
        Inference(model, pipeline, val_batch_size(config)),
    )
    predictor = task.predictor(Loaded(inference, facts, config, "", task.model_noun, task.result))
    return min(_seconds(partial(predictor, image), device) for _ in range(2))


def gflops(device: torch.device) -> float:
    """Billions of operations a second in products of matrices."""
    side = 768 if device.type == "cpu" else 4096
    matrix = torch.ones(side, side, device=device, dtype=getattr(torch, fastest_dtype(device)))
    return 2e-9 * side**3 / statistics.median(_seconds(lambda: matrix @ matrix, device) for _ in range(21))


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()
    return time.perf_counter() - started
