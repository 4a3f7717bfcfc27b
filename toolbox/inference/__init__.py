"""Running a model: on images in memory, or over a dataset."""

from toolbox.inference.images import Inference
from toolbox.inference.sweeps import Sweep, choose_sweep
from toolbox.inference.tiles import predict_in_tiles

__all__ = ["Inference", "Sweep", "choose_sweep", "predict_in_tiles"]
