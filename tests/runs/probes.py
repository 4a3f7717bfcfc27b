"""Parts that let tests watch a run, or break it."""

import atexit
import json
import os
import signal
import time
from pathlib import Path

import torch
from mmengine.hooks import Hook
from torch import nn

from toolbox.data.transforms import Transform
from toolbox.models.losses import FocalLoss
from toolbox.models.necks import FPN
from toolbox.registry import HOOKS, LOSSES, NECKS, TRANSFORMS


@NECKS.register_module()
class DropoutFPN(FPN):
    def __init__(self, in_channels, in_strides, **kwargs):
        super().__init__(in_channels, in_strides, **kwargs)
        self.dropout = nn.Dropout(0.2)

    def forward(self, maps):
        return tuple(self.dropout(x) for x in super().forward(maps))


@HOOKS.register_module()
class Record(Hook):
    """Appends a line to `path`.RANK after every step."""

    def __init__(self, path):
        self.path = path

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        line = {
            "iter": runner.iter,
            "lr": runner.optim_wrapper.get_lr()["lr"][0],
            "losses": {name: float(value) for name, value in outputs.items()},
            "pixels": [int(image.sum()) for batch in data_batch for image in batch.inputs],
            "objects": sum(int(batch.targets.valid.sum()) for batch in data_batch),
        }
        with open(f"{self.path}.{runner.rank}", "a") as file:
            print(json.dumps(line), file=file)


@HOOKS.register_module()
class ThreadsLeft(Hook):
    """Writes the names of the threads that are alive when Python starts to exit to `path`.RANK."""

    def __init__(self, path):
        def write():
            names = [file.read_text().strip() for file in Path("/proc/self/task").glob("*/comm")]
            Path(f"{path}.{os.environ['RANK']}").write_text(json.dumps(names))

        atexit.register(write)


class Crash(Exception):
    pass


@HOOKS.register_module()
class Disturb(Hook):
    """Before step `at`, on `rank`: raise, send this process a signal, or wait until the file `until` exists."""

    def __init__(self, at, signal=None, until=None, rank=0):
        self.at, self.signal, self.until, self.rank = at, signal, until, rank

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if (runner.iter, runner.rank) != (self.at, self.rank):
            return
        if self.signal:
            os.kill(os.getpid(), getattr(signal, self.signal))
        elif self.until:
            Path(f"{self.until}.waiting").touch()
            deadline = time.monotonic() + 120
            while not Path(self.until).exists() and time.monotonic() < deadline:
                time.sleep(0.02)
        else:
            raise Crash


@HOOKS.register_module()
class Call(Hook):
    """Calls `Call.action(runner)` before every step of a run in this process."""

    action = None

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        Call.action(runner)


@LOSSES.register_module()
class FaultyLoss(FocalLoss):
    """From its call number `at`, the value is NaN, or only the gradient."""

    def __init__(self, at, gradient_only=False):
        super().__init__()
        self.calls, self.at, self.gradient_only = 0, at, gradient_only

    def forward(self, logits, targets):
        self.calls += 1
        loss = super().forward(logits, targets)
        if self.calls < self.at:
            return loss
        return loss + ((logits - logits.detach()).abs().sqrt() if self.gradient_only else torch.nan)


@TRANSFORMS.register_module()
class CountReads(Transform):
    reads = 0

    def __call__(self, sample, rng):
        CountReads.reads += 1
        return sample


@TRANSFORMS.register_module()
class NoSharedMemory(Transform):
    """For a worker alone: shared memory is a file, and from here on no file can grow."""

    def __call__(self, sample, rng):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        return sample
