"""The steps of a data pipeline. Each works for both box types."""

from toolbox.data.transforms.base import GeometricTransform, Pipeline, Transform
from toolbox.data.transforms.colour import PhotoMetricDistortion
from toolbox.data.transforms.crop import RandomCrop
from toolbox.data.transforms.letterbox import Letterbox
from toolbox.data.transforms.resize import RandomChoiceResize, RandomResize, Resize
from toolbox.data.transforms.text import RandomDegrade, RandomWarp, RescaleToHeight
from toolbox.data.transforms.turn import RandomFlip, RandomRotate

__all__ = [
    "GeometricTransform",
    "Letterbox",
    "PhotoMetricDistortion",
    "Pipeline",
    "RandomChoiceResize",
    "RandomCrop",
    "RandomDegrade",
    "RandomFlip",
    "RandomResize",
    "RandomRotate",
    "RandomWarp",
    "RescaleToHeight",
    "Resize",
    "Transform",
]
