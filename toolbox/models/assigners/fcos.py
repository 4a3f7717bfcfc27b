"""Assignment by position and size (Tian et al., 2019)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from toolbox.arguments import require
from toolbox.models.assigners.assignment import Assignment
from toolbox.models.assigners.base import Assigner, strongest_claims
from toolbox.registry import ASSIGNERS
from toolbox.structures import Priors, Targets


@ASSIGNERS.register_module()
@dataclass
class FCOSAssigner(Assigner):
    """A point learns the smallest object that holds it and suits its level.

    A level takes objects whose farthest side is up to `range_factor` strides away and too far for
    the level below. `center_sampling` keeps only points within `center_sample_radius` strides of
    the centre. `match_low_quality` gives the nearest point to an object so small or thin that it has none.
    """

    center_sampling: bool = True
    center_sample_radius: float = 1.5
    range_factor: float = 8
    match_low_quality: bool = False

    def __post_init__(self) -> None:
        require(min(self.center_sample_radius, self.range_factor) > 0, "the radius and range_factor are above 0")

    def assign(self, priors: Priors, targets: Targets, predictions: Any) -> Assignment:
        box_type, strides = targets.box_type, priors.strides
        radius = self.center_sample_radius if self.center_sampling else math.inf
        limit = strides * self.range_factor
        lowest = torch.where(priors.levels == 0, 0, limit / 2)
        highest = torch.where(priors.levels == len(priors.counts) - 1, math.inf, limit)

        def claim(boxes: Tensor, _: Tensor) -> Tensor:
            boxes = boxes[:, :, None]
            along, across = (offset.abs_() for offset in box_type.offsets(boxes, priors.centres))
            half_width, half_height = (box_type.sizes(boxes) / 2).unbind(-1)
            farthest_side = torch.maximum(along + half_width, across + half_height)
            from_centre = torch.maximum(along, across)
            fits = (along < half_width) & (across < half_height) & (from_centre < strides * radius)
            fits &= (farthest_side >= lowest) & (farthest_side <= highest)
            if self.match_low_quality:
                # Relative to the sides, so that a thin object gets a point inside it if there is one.
                outside = torch.maximum(along / half_width.clamp(min=1e-3), across / half_height.clamp(min=1e-3))
                fits |= (outside == outside.amin(2, keepdim=True)) & ~fits.any(2, keepdim=True)
            return fits / box_type.areas(boxes).clamp(min=1e-6)

        strength, index = strongest_claims(claim, targets.boxes, targets.valid, priors)
        positive = strength > 0
        return Assignment(targets, index, positive, ignored=torch.zeros_like(positive))
