"""Assignment by overlap, as in Faster R-CNN and RetinaNet."""

from typing import Any

import torch
from torch import Tensor

from toolbox.arguments import require
from toolbox.models.assigners.assignment import Assignment
from toolbox.models.assigners.base import Assigner, strongest_claims, within_border
from toolbox.registry import ASSIGNERS
from toolbox.structures import HORIZONTAL, Priors, Targets


@ASSIGNERS.register_module()
class MaxIoUAssigner(Assigner):
    """A prior is positive from `pos_iou_thr`, background below `neg_iou_thr`, and ignored between.

    With `match_low_quality`, each object also gets its best priors, if they reach `min_pos_iou`.
    With `match_enclosing`, rotated boxes are compared by the horizontal boxes around them.
    `allowed_border` ignores the priors in the batch's padding (-1), or those that overhang the image by more.
    """

    def __init__(
        self,
        pos_iou_thr: float = 0.5,
        neg_iou_thr: float = 0.4,
        min_pos_iou: float = 0.0,
        match_low_quality: bool = True,
        match_enclosing: bool = False,
        allowed_border: float | None = None,
    ) -> None:
        require(0 < neg_iou_thr <= pos_iou_thr <= 1, "the thresholds need 0 < neg_iou_thr <= pos_iou_thr <= 1")
        self.pos_iou_thr, self.neg_iou_thr, self.min_pos_iou = pos_iou_thr, neg_iou_thr, min_pos_iou
        self.match_low_quality, self.match_enclosing = match_low_quality, match_enclosing
        self.allowed_border = allowed_border

    def assign(self, priors: Priors, targets: Targets, predictions: Any) -> Assignment:
        box_type, anchors, objects = targets.box_type, priors.boxes, targets.boxes
        if self.match_enclosing:
            box_type, anchors, objects = HORIZONTAL, box_type.enclosing(anchors), box_type.enclosing(objects)
        usable = within_border(priors, targets, self.allowed_border)

        def claim(boxes: Tensor, positions: Tensor) -> Tensor:
            iou = box_type.overlaps(boxes.flatten(0, 1), anchors).unflatten(0, boxes.shape[:2])
            if usable is not None:
                iou.mul_(usable.unsqueeze(1))
            if not self.match_low_quality:
                return iou
            best = iou.amax(2, keepdim=True).clamp(min=max(self.min_pos_iou, 1e-9))
            # An object's claim to its best priors beats any IoU. Between two, the later object wins.
            return torch.where(iou >= best, 2.0 + positions[:, None], iou)

        strength, index = strongest_claims(claim, objects, targets.valid, priors)
        positive = strength >= self.pos_iou_thr
        ignored = (strength >= self.neg_iou_thr) & ~positive
        return Assignment(targets, index, positive, ignored if usable is None else ignored | ~usable)
