"""Assignment of one query to each object (Carion et al., 2020)."""

from typing import Any

import torch
from torch import Tensor

from toolbox.arguments import Spec
from toolbox.errors import InputError
from toolbox.models.assigners.assignment import Assignment
from toolbox.models.assigners.base import PAIRS_ON_ACCELERATOR, PAIRS_ON_CPU, Assigner
from toolbox.models.coders.logit import as_shares
from toolbox.models.losses.overlap import OVERLAP_LOSSES
from toolbox.ops.matching import cheapest_pairs
from toolbox.registry import ASSIGNERS, LOSSES
from toolbox.structures import Targets, box_type_of

CLASS_COST = {"type": "FocalLoss", "loss_weight": 2.0}
L1_LOSS = {"type": "L1Loss", "loss_weight": 5.0}


@ASSIGNERS.register_module()
class HungarianAssigner(Assigner):
    """The pairs of least total cost. Each cost is a registered loss.

    `cls_cost` is what saying the object's class saves over denying it or, under a softmax, minus its probability.
    `bbox_cost` compares shares of the image, and `iou_cost` boxes: by default GIoU, or the exact IoU of rotated ones.
    A query that has no object and lies in a crowd is ignored.
    """

    def __init__(self, cls_cost: Spec = CLASS_COST, bbox_cost: Spec = L1_LOSS, iou_cost: Spec | None = None) -> None:
        self.cls_cost, self.bbox_cost = LOSSES.build(cls_cost), LOSSES.build(bbox_cost)
        self.iou_costs = {kind: LOSSES.build(iou_cost or spec) for kind, spec in OVERLAP_LOSSES.items()}

    def assign(self, priors: None, targets: Targets, predictions: Any) -> Assignment:
        """`predictions` has `logits` and `boxes` [B, S, Q, ...] of S stages, and `sizes`. The result is [B, S * Q]."""
        if priors is not None:
            raise InputError("model.train_cfg.assigner: HungarianAssigner needs a head of queries, such as DFINEHead.")
        logits, boxes = predictions.logits.flatten(1, 2), predictions.boxes.flatten(1, 2)
        by_class = self._class_costs(logits).gather(2, targets.labels.unsqueeze(1).expand(-1, logits.shape[1], -1))
        by_box = [self._box_costs(*image) for image in zip(boxes, targets.boxes, predictions.sizes, strict=True)]
        costs = (by_class + torch.stack(by_box)).unflatten(1, predictions.logits.shape[1:3])
        index = cheapest_pairs(costs, targets.valid).flatten(1)
        ignored = torch.zeros_like(index, dtype=torch.bool)
        if targets.any_ignored:
            inside = targets.box_type.contains(targets.boxes.unsqueeze(1), targets.box_type.centres(boxes).unsqueeze(2))
            ignored = (inside & targets.ignored.unsqueeze(1)).any(2) & (index < 0)
        return Assignment(targets, index.clamp(min=0), index >= 0, ignored)

    def _class_costs(self, logits: Tensor) -> Tensor:
        if not getattr(self.cls_cost, "use_sigmoid", True):
            return -self.cls_cost.loss_weight * logits.softmax(2)
        return self.cls_cost(logits, torch.ones_like(logits)) - self.cls_cost(logits, torch.zeros_like(logits))

    def _box_costs(self, boxes: Tensor, objects: Tensor, size: Tensor) -> Tensor:
        loss, column, costs = self.iou_costs[box_type_of(boxes)], boxes.unsqueeze(1), []
        for some in objects.split(max((PAIRS_ON_CPU if boxes.is_cpu else PAIRS_ON_ACCELERATOR) // len(boxes), 1)):
            overlap = loss.pairwise(boxes, some) if hasattr(loss, "pairwise") else loss(column, some)
            costs.append(self.bbox_cost(*as_shares(column, some, size)).sum(2) + overlap)
        return torch.cat(costs, 1)
