"""Generalized Focal Loss, task-aligned assignment and BiFPN. Importing this package registers them."""

from toolbox_gfl.assigner import TaskAlignedAssigner
from toolbox_gfl.head import GFLHead
from toolbox_gfl.loss import DistributionFocalLoss
from toolbox_gfl.neck import BiFPN

__all__ = ["BiFPN", "DistributionFocalLoss", "GFLHead", "TaskAlignedAssigner"]
