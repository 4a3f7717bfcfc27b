"""Task-aligned assignment (Feng et al., 2021)."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolbox.arguments import require
from toolbox.errors import InputError
from toolbox.models.assigners import Assigner, Assignment, strongest_claims
from toolbox.registry import ASSIGNERS
from toolbox.structures import Priors, Targets

EPS = 1e-9


@ASSIGNERS.register_module()
class TaskAlignedAssigner(Assigner):
    """Each object takes the `topk` priors inside it that predict it best, by score^alpha x IoU^beta.

    An object too small to hold a prior takes the nearest. A prior that several want goes to the one
    that its box overlaps most. The head's output must have `logits` and decoded `boxes`, as GFLHead's has.
    """

    def __init__(self, topk: int = 13, alpha: float = 1.0, beta: float = 6.0) -> None:
        require(topk >= 1 and min(alpha, beta) >= 0, "topk is at least 1, and alpha and beta are 0 or more")
        self.topk, self.alpha, self.beta = topk, alpha, beta

    def assign(self, priors: Priors, targets: Targets, predictions: Any) -> Assignment:
        if not (hasattr(predictions, "logits") and hasattr(predictions, "boxes")):
            raise InputError(
                "TaskAlignedAssigner needs a head whose output has `logits` and decoded `boxes`."
                " Use GFLHead, or another assigner."
            )
        box_type = targets.box_type
        log_scores = F.logsigmoid(predictions.logits).transpose(1, 2)  # [B, C, N]

        def claim(boxes: Tensor, positions: Tensor) -> Tensor:
            boxes = boxes.unsqueeze(2)
            labels = targets.labels.index_select(1, positions).unsqueeze(2).expand(-1, -1, len(priors))
            iou = box_type.overlaps(boxes, predictions.boxes.unsqueeze(1), aligned=True) + EPS  # [B, g, N]
            inside = box_type.contains(boxes, priors.centres)
            distances = torch.hypot(*box_type.offsets(boxes, priors.centres))
            allowed = inside | ((distances == distances.amin(2, keepdim=True)) & ~inside.any(2, keepdim=True))
            # In logarithms, since a sixth power of a small IoU would underflow.
            alignment = self.alpha * log_scores.gather(1, labels) + self.beta * iou.log()
            best = alignment.masked_fill(~allowed, -math.inf).topk(min(self.topk, len(priors))).indices
            return torch.zeros_like(iou).scatter_(2, best, (iou * allowed).gather(2, best))

        strength, index = strongest_claims(claim, targets.boxes, targets.valid, priors)
        positive = strength > 0
        return Assignment(targets, index, positive, ignored=torch.zeros_like(positive))
