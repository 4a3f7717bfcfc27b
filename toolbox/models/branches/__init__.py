"""Branches that give each box a field, under any detector."""

from toolbox.models.branches.base import FieldBranch, FieldBranches
from toolbox.models.branches.keypoints import KeypointBranch
from toolbox.models.branches.mask import MaskBranch

__all__ = ["FieldBranch", "FieldBranches", "KeypointBranch", "MaskBranch"]
