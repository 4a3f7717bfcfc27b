"""Stops a run whose loss or gradient is no longer finite."""

from typing import Any

import torch
from mmengine.hooks import Hook
from torch import Tensor

from toolbox.engine import collectives
from toolbox.engine.checkpoint import Checkpoint
from toolbox.engine.runner import Runner
from toolbox.errors import ToolboxError, first_few
from toolbox.registry import HOOKS


class NonFiniteError(ToolboxError):
    """Training has diverged, or met a value that it cannot learn from."""


@HOOKS.register_module()
class NonFiniteGuardHook(Hook):
    """Names the loss and the images of a step that was not finite, and stops before anything is saved.

    The optimizer wrapper has already kept that step from the weights. To spare an accelerator
    the wait, the host looks only before a log line, a validation or a checkpoint.
    """

    priority = "HIGHEST"

    def __init__(self) -> None:
        self._unchecked: list[tuple[int, dict[str, Tensor], Tensor]] = []

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._unchecked.append((runner.iter, outputs, runner.optim_wrapper.faulted))
        if runner.device.type == "cpu":
            self.before_log(runner)

    def before_log(self, runner: Runner) -> None:
        steps, self._unchecked = self._unchecked, []
        if not runner.optim_wrapper.faulted:
            return
        iteration, losses, _ = next(step for step in steps if step[2])
        terms = [f"{name} is {float(value)}" for name, value in losses.items() if not value.isfinite()]
        what = (
            ", ".join(terms[1:] or terms) or f"the gradient of the loss ({', '.join(list(losses)[1:])}) is not finite"
        )
        batches = runner.train_dataloader
        images = first_few((batches.dataset.name(draw.index) for draw in batches.stream[iteration]), 64)
        raise NonFiniteError(
            f"Iteration {iteration + 1}: {what}. The step was not applied, and the checkpoints are from before it."
            f" Lower the learning rate, or check the labels of: {images}"
        )

    def before_val(self, runner: Runner) -> None:
        self.before_log(runner)
        self._check_weights(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        self.before_val(runner)

    def _check_weights(self, runner: Runner) -> None:
        """A finite step can still overflow the weights or the statistics of a batch norm."""
        weights = {name: value for name, value in runner.bare_model.state_dict().items() if value.is_floating_point()}
        finite = torch.stack([value.isfinite().all() for value in weights.values()]).tolist()
        bad = first_few((name for name, ok in zip(weights, finite, strict=True) if not ok), 3)
        problem = NonFiniteError(
            f"Iteration {runner.iter}: weights are not finite, and were not saved: {bad}. Lower the learning rate."
        )
        if error := collectives.first_error(problem if bad else None):
            raise error
