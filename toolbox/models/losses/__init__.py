"""Losses are modules that return unreduced values. The head weights, sums and normalises them."""

from toolbox.models.losses.calling import box_loss, unreduced
from toolbox.models.losses.classification import (
    CrossEntropyLoss,
    FocalLoss,
    MatchabilityAwareLoss,
    QualityFocalLoss,
    VarifocalLoss,
)
from toolbox.models.losses.ctc import CTCLoss
from toolbox.models.losses.overlap import GIoULoss, IoULoss, IoUSmoothL1Loss, KLDLoss
from toolbox.models.losses.regression import L1Loss, MSELoss, SmoothL1Loss

__all__ = [
    "CTCLoss",
    "CrossEntropyLoss",
    "FocalLoss",
    "GIoULoss",
    "IoULoss",
    "IoUSmoothL1Loss",
    "KLDLoss",
    "L1Loss",
    "MSELoss",
    "MatchabilityAwareLoss",
    "QualityFocalLoss",
    "SmoothL1Loss",
    "VarifocalLoss",
    "box_loss",
    "unreduced",
]
