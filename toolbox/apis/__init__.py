"""The Python API. These functions raise `toolbox.errors.ToolboxError`, and never exit."""

from typing import TYPE_CHECKING

from toolbox.deferred import exporting

if TYPE_CHECKING:
    from toolbox.apis.evaluation import evaluate
    from toolbox.apis.loading import load
    from toolbox.apis.training import TrainResult, train
    from toolbox.inference.predictor import Predictor

__all__ = ["Predictor", "TrainResult", "evaluate", "load", "train"]

__getattr__ = exporting(
    __name__,
    {
        "toolbox.apis.evaluation": ["evaluate"],
        "toolbox.apis.loading": ["load"],
        "toolbox.apis.training": ["TrainResult", "train"],
        "toolbox.inference.predictor": ["Predictor"],
    },
)
