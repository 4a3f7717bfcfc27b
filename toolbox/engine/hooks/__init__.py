"""Hooks are mmengine's. The loop adds the events `between_train_iters`, `before_log` and `after_save_checkpoint`."""

from mmengine.hooks import EmptyCacheHook, ParamSchedulerHook

from toolbox.engine.hooks.checkpoint import CheckpointHook
from toolbox.engine.hooks.early_stopping import EarlyStoppingHook
from toolbox.engine.hooks.ema import EMAHook
from toolbox.engine.hooks.guard import NonFiniteGuardHook
from toolbox.engine.hooks.logger import LoggerHook
from toolbox.engine.hooks.visualization import VisualizationHook
from toolbox.registry import HOOKS

HOOKS.register_module(module=EmptyCacheHook)
HOOKS.register_module(module=ParamSchedulerHook)

__all__ = [
    "CheckpointHook",
    "EMAHook",
    "EarlyStoppingHook",
    "LoggerHook",
    "NonFiniteGuardHook",
    "VisualizationHook",
]
