"""Ends a run that has stopped improving."""

import logging
from typing import Any

from mmengine.hooks import Hook

from toolbox.arguments import require
from toolbox.engine.checkpoint import Checkpoint
from toolbox.engine.hooks.monitor import Monitor, Rule
from toolbox.engine.runner import Runner
from toolbox.registry import HOOKS

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class EarlyStoppingHook(Hook):
    """Finishes the run after `patience` validations in a row that beat the best by no more than `min_delta`.

    `monitor` is a metric, "auto" for the headline one, "loss" or "train_loss".
    """

    def __init__(
        self, monitor: str = "auto", patience: int = 10, min_delta: float = 0.0, rule: Rule | None = None
    ) -> None:
        require(patience > 0 and min_delta >= 0, "patience is above 0, and min_delta is 0 or more")
        self.monitor, self.patience = Monitor(monitor, rule, min_delta), patience
        self.waited = 0

    def before_run(self, runner: Runner) -> None:
        self.monitor.bind(runner, "custom_hooks: EarlyStoppingHook.monitor")

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self.waited = 0 if self.monitor.improved(runner, metrics) else self.waited + 1
        self._stop_if_out_of_patience(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        checkpoint["training"]["early_stopping"] = self.monitor.state() | {"waited": self.waited}

    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        state = checkpoint["training"].get("early_stopping")
        if self.monitor.restore(state):
            self.waited = state["waited"]
            self._stop_if_out_of_patience(runner)

    def _stop_if_out_of_patience(self, runner: Runner) -> None:
        if self.waited >= self.patience:
            logger.info("Stopping early: %s has not improved in %d validations.", self.monitor.name, self.waited)
            runner.train_loop.stop_training = True
