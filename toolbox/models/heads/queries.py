"""What the heads of detection transformers share: a set of guesses, each matched with at most one object."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models.assigners import (
    Assigner,
    Assignment,
    ATSSAssigner,
    DynamicSoftLabelAssigner,
    FCOSAssigner,
    GridAssigner,
    HungarianAssigner,
    MaxIoUAssigner,
)
from toolbox.models.averaging import share_of_total
from toolbox.models.coders.logit import as_shares
from toolbox.models.heads import dense
from toolbox.models.layers.attention import mlp, zeroed
from toolbox.models.losses import unreduced
from toolbox.models.losses.overlap import OVERLAP_LOSSES
from toolbox.registry import LOSSES
from toolbox.structures import BoxType, Targets

QUERIES_PER_OBJECT = 1.5
DENSE_ASSIGNERS = ATSSAssigner, DynamicSoftLabelAssigner, FCOSAssigner, GridAssigner, MaxIoUAssigner


class Guesses(NamedTuple):
    """Of Q queries at each of S stages. The last stage is the answer."""

    logits: Tensor  # [B, S, Q, C]
    boxes: Tensor  # [B, S, Q, D]
    sizes: Tensor  # [B, 2]
    edges: Tensor | None = None  # [B, L, Q, 4, bins], of D-FINE's last L stages
    denoising: Any = None  # in training: the `Guesses` of the noisy queries, and their `Assignment`


class BoxLayers(nn.Module):
    """A query's codes, which start at 0. Those past `usual` have their own layer, so horizontal weights still fit."""

    def __init__(self, width: int, size: int, usual: int = 4) -> None:
        super().__init__()
        self.layers = mlp(width, width, width, usual)
        self.more = zeroed(nn.Linear(width, size - usual)) if size > usual else None
        zeroed(self.layers[-1])

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x)
        return (last(x) if self.more is None else torch.cat([last(x), self.more(x)], -1)).float()


class QueryHead(dense.DenseHead):
    """There are `num_queries`, or half as many again as the objects of the most crowded image if that is more.

    For a model that sees large images in tiles, `max_queries` bounds that.
    Every stage learns, from a match of its own. `loss_bbox` compares shares of the image, and `loss_iou` boxes.
    """

    loss_cls: nn.Module

    def __init__(
        self,
        box_type: BoxType,
        assigner: Assigner | None,
        num_queries: int,
        max_objects: int,
        max_queries: int | None,
        loss_bbox: Spec,
        loss_iou: Spec | None,
    ) -> None:
        super().__init__()
        require(num_queries > 0, "num_queries is above 0")
        require(
            not isinstance(assigner, DENSE_ASSIGNERS), "queries need the HungarianAssigner. Set model.train_cfg=None"
        )
        self.box_type, self.assigner = box_type, assigner or HungarianAssigner()
        self.num_queries = max(num_queries, min(math.ceil(QUERIES_PER_OBJECT * max_objects), max_queries or 2**31))
        self.loss_bbox = dense.build_class_loss(loss_bbox)
        self.loss_iou = LOSSES.build(loss_iou or OVERLAP_LOSSES[box_type], box_type=box_type)
        require(getattr(self.loss_iou, "compares", None) == "boxes", "loss_iou compares boxes, as GIoULoss does")

    def loss(self, out: Guesses, targets: Targets) -> dict[str, Tensor]:
        losses = self.terms(out, self.assigner(None, targets, out))
        if out.denoising is not None:
            losses["loss_denoising"] = torch.stack(list(self.terms(*out.denoising).values())).sum()
        return losses

    def terms(self, out: Guesses, match: Assignment) -> dict[str, Tensor]:
        return {"loss_cls": self.class_loss(out, match), **self.box_losses(out, match)}

    def class_loss(self, out: Guesses, match: Assignment) -> Tensor:
        """A score learns its box's IoU, which is kept above 0 so that a loss can tell a miss from background."""
        positives = match.positives()
        boxes = positives.of(out.boxes.flatten(1, 2)).detach()
        quality = (
            self.box_type.overlaps(boxes, positives.of(match.boxes), aligned=True).clamp(min=1e-9) * positives.weight
        )
        total = dense.class_loss(self.loss_cls, out.logits.flatten(1, 2), match, positives.spread(quality))
        return total / per_stage(match.positive, out)

    def box_losses(self, out: Guesses, match: Assignment) -> dict[str, Tensor]:
        positives, count, boxes = match.positives(), per_stage(match.positive, out), out.boxes.flatten(1, 2)
        sizes = positives.of(out.sizes.unsqueeze(1).expand(-1, boxes.shape[1], -1))
        pair = positives.of(boxes), positives.of(match.boxes)
        return {
            "loss_bbox": (unreduced(self.loss_bbox, *self.as_numbers(*pair, sizes)).sum(1) * positives.weight).sum()
            / count,
            "loss_iou": (unreduced(self.loss_iou, *pair) * positives.weight).sum() / count,
        }

    def as_numbers(self, boxes: Tensor, true_boxes: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """What `loss_bbox` compares."""
        return as_shares(boxes, true_boxes, sizes)

    def decode(self, out: Guesses) -> dense.Candidates:
        return dense.Candidates(out.logits.select(1, -1).sigmoid(), out.boxes.select(1, -1), (out.boxes.shape[2],))


def per_stage(counted: Tensor, out: Guesses) -> Tensor:
    """What to divide a sum over all stages by, so that each weighs as much as a lone one would."""
    return share_of_total(counted.sum() / out.boxes.shape[1])
