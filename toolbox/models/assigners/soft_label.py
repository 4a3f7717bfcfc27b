"""Assignment by how well each prior already predicts an object (Lyu et al., 2022)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolbox.arguments import require
from toolbox.errors import InputError
from toolbox.models.assigners.assignment import Assignment
from toolbox.models.assigners.base import Assigner, strongest_claims, within_border
from toolbox.registry import ASSIGNERS
from toolbox.structures import Priors, Targets

FARTHEST = 30.0  # strides beyond the radius; the cost of more would overflow


@ASSIGNERS.register_module()
@dataclass
class DynamicSoftLabelAssigner(Assigner):
    """An object takes its cheapest priors, as many as its `topk` best IoUs add up to, and at least one.

    The cost is the quality focal loss, plus `iou_weight` times -log IoU, plus a term that grows tenfold
    with each stride from the centre and is 1 at `soft_center_radius`. Only priors inside some object compete,
    and with `match_low_quality` each object's nearest. One that several take goes to the object that it costs
    least. `allowed_border` is as in `MaxIoUAssigner`.
    """

    topk: int = 13
    iou_weight: float = 3.0
    soft_center_radius: float = 3.0
    match_low_quality: bool = False
    allowed_border: float | None = None

    def __post_init__(self) -> None:
        require(self.topk > 0 and self.iou_weight >= 0, "topk is above 0, and iou_weight 0 or more")

    def assign(self, priors: Priors, targets: Targets, predictions: Any) -> Assignment:
        if not hasattr(predictions, "boxes"):
            raise InputError("model.train_cfg.assigner: DynamicSoftLabelAssigner needs a head such as RTMDetHead.")
        box_type, topk = targets.box_type, min(self.topk, len(priors))
        usable = within_border(priors, targets, self.allowed_border)
        competing = self._competing(priors, targets) if usable is None else self._competing(priors, targets) & usable

        logits = predictions.logits.transpose(1, 2).contiguous()  # [B, C, N]
        scores, entropies = logits.sigmoid(), F.softplus(logits)  # the cross-entropy against 0
        as_background = entropies * scores.square()
        other_classes = as_background.sum(1, keepdim=True) - as_background
        other_classes.masked_fill_(~competing.unsqueeze(1), math.inf)
        images = torch.arange(len(logits), device=logits.device).unsqueeze(1)
        takers, taker = torch.zeros_like(competing, dtype=torch.long), torch.zeros_like(competing, dtype=torch.long)

        def claim(boxes: Tensor, positions: Tensor) -> Tensor:
            """The inverse of the cost. On the way it notes who takes which priors."""
            iou = torch.stack([box_type.overlaps(*pair) for pair in zip(boxes, predictions.boxes, strict=True)])
            iou.mul_(competing.unsqueeze(1))
            own = images, targets.labels.index_select(1, positions)
            cost = entropies[own].addcmul_(logits[own], iou, value=-1).mul_(scores[own].sub_(iou).square_())
            cost.add_(other_classes[own]).sub_((iou + 1e-7).log_(), alpha=self.iou_weight)
            beyond = _distances(box_type.centres(boxes), priors).sub_(self.soft_center_radius).clamp_(max=FARTHEST)
            cost.add_(beyond.mul_(math.log(10)).exp_())

            wanted = iou.topk(topk).values.sum(2, keepdim=True).floor().clamp(min=1)
            lowest, places = cost.topk(topk, largest=False)
            taken = (torch.arange(topk, device=cost.device) < wanted) & (lowest < math.inf)
            taken &= targets.valid.index_select(1, positions).unsqueeze(2)
            takers.scatter_add_(1, places.flatten(1), taken.flatten(1).long())
            taker.scatter_add_(1, places.flatten(1), (taken * positions.unsqueeze(1)).flatten(1))
            return cost.clamp_(min=1e-30).reciprocal_()

        cheapest = strongest_claims(claim, targets.boxes, targets.valid, priors)[1]
        ignored = torch.zeros_like(competing) if usable is None else ~usable
        return Assignment(targets, torch.where(takers == 1, taker, cheapest), takers > 0, ignored)

    def _competing(self, priors: Priors, targets: Targets) -> Tensor:
        def holds(boxes: Tensor, _: Tensor) -> Tensor:
            inside = targets.box_type.contains(boxes.unsqueeze(2), priors.centres).float()
            if self.match_low_quality:
                pixels = _distances(targets.box_type.centres(boxes), priors).mul_(priors.strides)
                inside.scatter_(2, pixels.argmin(2, keepdim=True), 1)
            return inside

        return strongest_claims(holds, targets.boxes, targets.valid, priors)[0] > 0


def _distances(centres: Tensor, priors: Priors) -> Tensor:
    """[B, g, 2] -> [B, g, N], in strides."""
    x, y, strides = priors.points.T.contiguous()
    right, down = centres.split(1, 2)
    return (x - right).square_().add_((y - down).square_()).sqrt_().div_(strides)
