"""Heads predict classes and boxes from the neck's maps."""

from toolbox.models.heads.ctc import CTCHead
from toolbox.models.heads.dense import RARE, Candidates, DenseHead, flatten_levels, predictor, tower
from toolbox.models.heads.detr import DETRHead
from toolbox.models.heads.dfine import DFINEHead
from toolbox.models.heads.fcos import FCOSHead
from toolbox.models.heads.gap import GAPHead
from toolbox.models.heads.retina import RetinaHead
from toolbox.models.heads.roi import StandardRoIHead
from toolbox.models.heads.rpn import RPNHead
from toolbox.models.heads.rtdetr import RTDETRHead
from toolbox.models.heads.rtmdet import RTMDetHead
from toolbox.models.heads.yolo import YOLOV3Head

__all__ = [
    "RARE",
    "CTCHead",
    "Candidates",
    "DETRHead",
    "DFINEHead",
    "DenseHead",
    "FCOSHead",
    "GAPHead",
    "RPNHead",
    "RTDETRHead",
    "RTMDetHead",
    "RetinaHead",
    "StandardRoIHead",
    "YOLOV3Head",
    "flatten_levels",
    "predictor",
    "tower",
]
