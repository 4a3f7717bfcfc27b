"""Progress on the terminal, in the log and on the dashboards."""

import logging
import sys
import time
from datetime import timedelta
from typing import Any

import torch
from mmengine.hooks import Hook
from rich.progress import Progress
from torch import Tensor

from toolbox.arguments import require
from toolbox.engine.checkpoint import Checkpoint
from toolbox.engine.history import curve_points
from toolbox.engine.runner import Runner
from toolbox.engine.scoring import scalars
from toolbox.logs import progress_bar
from toolbox.registry import HOOKS
from toolbox.visualization.report import FIT_INSTEAD

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class LoggerHook(Hook):
    """Every `interval` iterations, the mean losses since the last line. A terminal shows a bar instead."""

    priority = "BELOW_NORMAL"

    def __init__(self, interval: int = 50) -> None:
        require(interval > 0, "interval is above 0")
        self.interval = interval
        self._sums: dict[str, Tensor] = {}  # they stay on the device until a line is due
        self._steps = 0
        self._bar: Progress | None = None

    def before_train(self, runner: Runner) -> None:
        shares, batch = runner.train_dataloader.shares, runner.train_dataloader.stream.batch_size
        where = f"{runner.world_size} processes" if runner.world_size > 1 else "1 process"
        how = f", accumulated over {len(shares)} steps" if len(shares) > 1 else ""
        precision = str(runner.optim_wrapper.dtype).removeprefix("torch.")
        logger.info(
            f"{runner.max_iters} iterations of {batch} images{how} on {where} ({runner.device.type}, {precision}),"
            f" seed {runner.seed}, into {runner.folder.location}"
        )
        if runner.misfits:
            logger.info("%s %s", " ".join(runner.misfits), FIT_INSTEAD)
        if batch < runner.world_size:
            logger.warning("%d processes have no image to work on. Raise --batch-size.", runner.world_size - batch)
        if runner.rank == 0 and sys.stderr.isatty():
            self._bar = progress_bar(refresh_per_second=2, speed_estimate_period=120)
            self._task = self._bar.add_task("", total=runner.max_iters, completed=runner.iter)
            self._bar.start()
        self._restart_clock()

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        for name, value in (outputs | {"grad_norm": runner.optim_wrapper.grad_norm}).items():
            self._sums[name] = self._sums.get(name, 0) + value
        self._steps += 1
        self._timed_steps += 1
        self._waited += runner.train_loop.data_time
        if self._bar:
            self._bar.advance(self._task)
        if self.every_n_train_iters(runner, self.interval) or self.is_last_train_iter(runner):
            runner.call_hook("before_log")
            self._log(runner, runner.iter + 1)

    def _log(self, runner: Runner, iteration: int) -> None:
        means = dict(zip(self._sums, (torch.stack(list(self._sums.values())) / self._steps).tolist(), strict=True))
        learning = means | {"lr": float(runner.train_loop.lr), "weight_decay": runner.optim_wrapper.weight_decay_term()}
        seconds, wait = ((time.perf_counter() - self._started) / self._timed_steps, self._waited / self._timed_steps)
        speed = {"images_per_second": runner.train_dataloader.stream.batch_size / seconds, "data_time": wait}
        self._sums, self._steps = {}, 0
        self._restart_clock()
        self._publish(runner, "train", iteration, learning, speed)

        losses = "  ".join(f"{name} {value:.4f}" for name, value in means.items() if name != "grad_norm")
        rate = f"{speed['images_per_second']:.1f} images/s"
        left = timedelta(seconds=round(seconds * (runner.max_iters - iteration)))
        logger.info(
            f"iter {iteration}/{runner.max_iters}  {losses}  lr {learning['lr']:.2e}  {rate}"
            f"  data wait {wait * 1000:.0f} ms  {left} left",
            extra={"on_console": self._bar is None},
        )
        if self._bar:
            self._bar.update(self._task, description=f"loss {means['loss']:.3f}  {rate}")

    def before_val(self, runner: Runner) -> None:
        self._paused = time.perf_counter()

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        charted = getattr(runner.val_loop.evaluator, "charted", ())
        nested = {name: value for name, value in scalars(metrics).items() if name in charted and name not in metrics}
        metrics = metrics | nested
        self._publish(runner, "val", runner.iter, metrics, {})
        shown = dict.fromkeys([runner.val_loop.evaluator.headline, *list(metrics)[:3], *nested, "loss"])
        figures = "  ".join(f"{name} {metrics[name]:.4f}" for name in shown if isinstance(metrics.get(name), float))
        logger.info(f"validation at iter {runner.iter}  {figures}")

    def after_val(self, runner: Runner) -> None:
        self._started += time.perf_counter() - self._paused

    def after_run(self, runner: Runner) -> None:
        if self._bar:
            self._bar.stop()

    def before_save_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        checkpoint["training"]["log_window"] = {"sums": self._sums, "steps": self._steps}

    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        window = checkpoint["training"].get("log_window", {"sums": {}, "steps": 0})
        self._sums = {name: value.to(runner.device) for name, value in window["sums"].items()}
        self._steps = window["steps"]

    def _restart_clock(self) -> None:
        self._started, self._timed_steps, self._waited = time.perf_counter(), 0, 0.0

    def _publish(self, runner: Runner, phase: str, step: int, kept: dict[str, Any], timings: dict[str, float]) -> None:
        # Timings stay out of the history, so that a resumed run's checkpoints equal an unbroken run's.
        runner.history.add(step, curve_points(phase, kept))
        values = curve_points(phase, kept | timings)
        runner.visualizer.add_scalars(values, step)
        if phase == "val" or runner.device.type != "cpu":
            runner.tell_hooks(values)
