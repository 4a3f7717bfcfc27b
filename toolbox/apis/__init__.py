"""The Python API. These functions raise `toolbox.errors.ToolboxError`, and never exit."""

from toolbox.apis.evaluation import evaluate
from toolbox.apis.prediction import Prediction, Predictor, load
from toolbox.apis.training import TrainResult, train

__all__ = ["Prediction", "Predictor", "TrainResult", "evaluate", "load", "train"]
