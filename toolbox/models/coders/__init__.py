"""Coders translate between boxes and the numbers that a head predicts."""

from toolbox.models.coders.base import Coder
from toolbox.models.coders.delta import DeltaXYWHBBoxCoder, DeltaXYWHTRBBoxCoder
from toolbox.models.coders.distance import DistanceAnglePointCoder, DistancePointBBoxCoder
from toolbox.models.coders.elongation import ElongationCoder
from toolbox.models.coders.logit import LogitCoder, RotatedLogitCoder
from toolbox.models.coders.midpoint import MidpointOffsetCoder
from toolbox.models.coders.yolo import YOLOBBoxCoder

__all__ = [
    "Coder",
    "DeltaXYWHBBoxCoder",
    "DeltaXYWHTRBBoxCoder",
    "DistanceAnglePointCoder",
    "DistancePointBBoxCoder",
    "ElongationCoder",
    "LogitCoder",
    "MidpointOffsetCoder",
    "RotatedLogitCoder",
    "YOLOBBoxCoder",
]
