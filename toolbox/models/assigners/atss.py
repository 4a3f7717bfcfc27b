"""Adaptive training sample selection (Zhang et al., 2020)."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from toolbox.arguments import require
from toolbox.models.assigners.assignment import Assignment
from toolbox.models.assigners.base import Assigner, strongest_claims
from toolbox.registry import ASSIGNERS
from toolbox.structures import Priors, Targets


@ASSIGNERS.register_module()
class ATSSAssigner(Assigner):
    """Each object sets its own IoU threshold from the `topk` nearest priors of every level.

    The threshold is their mean IoU plus one deviation, and a positive's centre lies in the object.
    `match_low_quality` gives the best of those priors to an object that would have none.
    """

    def __init__(self, topk: int = 9, match_low_quality: bool = False) -> None:
        require(topk >= 2, "topk is at least 2")
        self.topk, self.match_low_quality = topk, match_low_quality

    def assign(self, priors: Priors, targets: Targets, predictions: Any) -> Assignment:
        box_type = targets.box_type
        starts = [0, *accumulate(priors.counts)]

        def claim(boxes: Tensor, _: Tensor) -> Tensor:
            boxes = boxes[:, :, None]
            along, across = box_type.offsets(boxes, priors.centres)
            distances = along.square_().add_(across.square_())
            nearest = [
                level.topk(min(self.topk, level.shape[2]), largest=False).indices + start
                for level, start in zip(distances.split(list(priors.counts), 2), starts, strict=False)
            ]
            candidates = torch.cat(nearest, 2)  # [B, g, K]
            iou = box_type.overlaps(boxes, priors.boxes[candidates], aligned=True)
            threshold = iou.mean(2, keepdim=True) + iou.std(2, keepdim=True).nan_to_num()
            inside = box_type.contains(boxes, priors.centres[candidates])
            chosen = (iou >= threshold) & inside
            if self.match_low_quality:
                # Many priors hold a small object whole and tie on IoU, so nearness decides.
                merit = iou * (1 + inside) - 1e-6 * distances.gather(2, candidates).sqrt()
                chosen |= (merit == merit.amax(2, keepdim=True)) & ~chosen.any(2, keepdim=True)
            return distances.zero_().scatter_(2, candidates, iou * chosen)

        strength, index = strongest_claims(claim, targets.boxes, targets.valid, priors)
        positive = strength > 0
        return Assignment(targets, index, positive, ignored=torch.zeros_like(positive))
