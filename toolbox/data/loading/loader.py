"""Loads batches ahead of time in worker processes."""

import multiprocessing
import os
import signal
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import cv2

from toolbox.arguments import Spec, require
from toolbox.data.dataset import Dataset
from toolbox.data.loading.collate import padded_size
from toolbox.data.loading.sampler import SampleStream, Share, same_size_batches
from toolbox.data.seeding import Draw
from toolbox.deferred import torch
from toolbox.errors import InputError, ToolboxError
from toolbox.structures import Batch


@dataclass(frozen=True)
class Workers:
    """How batches are loaded. None of this changes what is in them."""

    num_workers: int | Literal["auto"] = "auto"
    prefetch_factor: int = 2
    multiprocessing_context: Literal["fork", "forkserver", "spawn"] | None = None
    persistent_workers: bool = True  # accepted from MMDetection's configs; ours last for the whole run anyway

    def __post_init__(self) -> None:
        require(self.num_workers == "auto" or self.num_workers >= 0, "num_workers is 0 or more")
        require(self.prefetch_factor > 0, "prefetch_factor is above 0")

    def load(self, source: Any, keys: Sequence[Any], device: "torch.device") -> Generator[Any, None, None]:
        """Yields `source[key]` for each key, or the `ToolboxError` that it raised. Close it to end the workers."""
        count = min(self.count(device), len(keys))
        options = {"prefetch_factor": self.prefetch_factor, "multiprocessing_context": self.multiprocessing_context}
        loader: Any = torch.utils.data.DataLoader(
            _ErrorsAsValues(source),  # type: ignore[arg-type]
            batch_size=None,
            sampler=keys,
            collate_fn=_as_it_is,
            num_workers=count,
            worker_init_fn=_start_worker,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or starting it would draw from the global one
            **(options if count else {}),  # type: ignore[arg-type]
        )
        others = set(multiprocessing.active_children())
        batches = iter(loader)
        workers = set(multiprocessing.active_children()) - others
        try:
            yield from batches
        finally:
            # The workers ignore SIGTERM, so they cannot be left to the clean-up at exit.
            if workers:
                batches._shutdown_workers()
            for worker in workers:
                worker.kill()

    def count(self, device: "torch.device") -> int:
        if self.num_workers != "auto":
            return self.num_workers
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        own = cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        # On a CPU, workers take their cores from the network.
        return min(own // 2, 2) if device.type == "cpu" else min(max(own - 1, 1), 8)


def val_batch_size(config: Spec) -> int:
    batch_size = config["val_dataloader"].get("batch_size", 4)
    if not isinstance(batch_size, int) or batch_size < 1:
        raise InputError(f"val_dataloader.batch_size: expected a whole number above 0, got {batch_size!r}.")
    return batch_size


class TrainBatches:
    """`batches[iteration]`: this process's part of that global batch, one `Batch` for each accumulation step."""

    def __init__(self, dataset: Dataset, stream: SampleStream, shares: Sequence[Share], size_divisor: int) -> None:
        self.dataset, self.stream, self.shares, self.size_divisor = dataset, stream, shares, size_divisor

    def __len__(self) -> int:
        return self.stream.epoch_length

    def __getitem__(self, iteration: int) -> list[Batch]:
        draws = self.stream[iteration]
        size = self.size(draws)
        return [self.dataset.batch([draws[slot] for slot in share.slots], size) for share in self.shares]

    def size(self, draws: Sequence[Draw]) -> tuple[int, int]:
        """Padding changes what group norm sees, so it follows the global batch and not this part of it."""
        return padded_size(map(self.dataset.input_size, draws), self.size_divisor)


class TestBatches:
    """Every sample once, in batches that are the same on any number of processes."""

    def __init__(self, dataset: Dataset, batch_size: int, size_divisor: int) -> None:
        self.dataset = dataset
        self.sizes = [padded_size([dataset.input_size(_draw(i))], size_divisor) for i in range(len(dataset))]
        self.members = list(same_size_batches(self.sizes, batch_size))

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, number: int) -> Batch:
        members = self.members[number]
        return self.dataset.batch([_draw(index) for index in members], self.sizes[members[0]])


def _draw(index: int) -> Draw:
    return Draw(index, position=index)


class _ErrorsAsValues:
    """torch would wrap an error from a worker in that worker's traceback."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def __getitem__(self, key: Any) -> Any:
        try:
            item = self.source[key]
            if torch.utils.data.get_worker_info():
                _share(item if isinstance(item, list) else [item])
            return item
        except ToolboxError as error:
            return error


def _share(batches: Sequence[Batch]) -> None:
    """Left to torch, this would fail in a background thread, and the trainer would wait for ever."""
    try:
        for batch in batches:
            batch.share_memory()
    except RuntimeError as error:
        raise ToolboxError(
            "A data-loader worker has run out of shared memory. Enlarge /dev/shm (for Docker, with --shm-size),"
            " or set train_dataloader.num_workers=0 and val_dataloader.num_workers=0."
        ) from error


def _as_it_is(item: Any) -> Any:
    return item


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Ctrl-C and schedulers signal every process of a job. The trainer needs its workers until it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
