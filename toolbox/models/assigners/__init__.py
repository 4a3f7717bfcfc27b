"""Assigners decide which object, if any, each prior learns."""

from toolbox.models.assigners.assignment import Assignment, Positives
from toolbox.models.assigners.atss import ATSSAssigner
from toolbox.models.assigners.base import Assigner, strongest_claims
from toolbox.models.assigners.fcos import FCOSAssigner
from toolbox.models.assigners.grid import GridAssigner
from toolbox.models.assigners.hungarian import HungarianAssigner
from toolbox.models.assigners.max_iou import MaxIoUAssigner
from toolbox.models.assigners.soft_label import DynamicSoftLabelAssigner

__all__ = [
    "ATSSAssigner",
    "Assigner",
    "Assignment",
    "DynamicSoftLabelAssigner",
    "FCOSAssigner",
    "GridAssigner",
    "HungarianAssigner",
    "MaxIoUAssigner",
    "Positives",
    "strongest_claims",
]
