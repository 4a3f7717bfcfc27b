"""Assignment to the cell that holds an object's centre, as in YOLO."""

from typing import Any

import torch
from torch import Tensor

from toolbox.arguments import require
from toolbox.errors import InputError
from toolbox.models.assigners.assignment import Assignment
from toolbox.models.assigners.base import Assigner, strongest_claims
from toolbox.registry import ASSIGNERS
from toolbox.structures import HORIZONTAL, Priors, Targets


@ASSIGNERS.register_module()
class GridAssigner(Assigner):
    """Of the anchors in the cells that hold its centre, an object gets the best, and all above `pos_iou_thr`.

    The best must be above `min_pos_iou`. With `match_shapes`, anchors are first moved onto the object's centre.
    Any other prior is background, unless its anchor overlaps an object by more than `neg_iou_thr`, or the box
    that it predicts does by more than `ignore_iou_thr`. A threshold of 1 turns its rule off.
    Rotated boxes are compared by the horizontal boxes around them.
    With `share_cells`, as in MMDetection, an object also gets anchors in the cells of other objects' centres.
    """

    def __init__(
        self,
        pos_iou_thr: float = 0.5,
        neg_iou_thr: float = 0.5,
        min_pos_iou: float = 0.0,
        ignore_iou_thr: float = 1.0,
        match_shapes: bool = False,
        share_cells: bool = False,
    ) -> None:
        thresholds = pos_iou_thr, neg_iou_thr, min_pos_iou, ignore_iou_thr
        require(all(0 <= threshold <= 1 for threshold in thresholds), "the thresholds are from 0 to 1")
        self.pos_iou_thr, self.neg_iou_thr, self.min_pos_iou, self.ignore_iou_thr = thresholds
        self.match_shapes, self.share_cells = match_shapes, share_cells

    def assign(self, priors: Priors, targets: Targets, predictions: Any) -> Assignment:
        enclosing = targets.box_type.enclosing
        anchors, objects = enclosing(priors.boxes), enclosing(targets.boxes)
        strides = priors.strides
        columns, rows = ((along / strides).floor() for along in priors.centres.unbind(1))
        compared = _at_origin(anchors) if self.match_shapes else anchors

        def centred(boxes: Tensor, _: Tensor) -> Tensor:
            x, y = HORIZONTAL.centres(boxes).split(1, -1)
            return (((x / strides).floor_() == columns) & ((y / strides).floor_() == rows)).float()

        shared = strongest_claims(centred, objects, targets.valid, priors)[0] if self.share_cells else None

        def claim(boxes: Tensor, positions: Tensor) -> Tensor:
            in_cell = centred(boxes, positions) if shared is None else shared.unsqueeze(1)
            iou = _iou(_at_origin(boxes) if self.match_shapes else boxes, compared.unsqueeze(0)) * in_cell
            best = (iou == iou.amax(2, keepdim=True)) & (iou > self.min_pos_iou)
            # An object's claim to its best anchor beats any IoU. Between two, the later object wins.
            return torch.where(best, 2.0 + positions.unsqueeze(1), iou * (iou > self.pos_iou_thr))

        def overlap(others: Tensor) -> Tensor:
            return strongest_claims(lambda boxes, _: _iou(boxes, others), objects, targets.valid, priors)[0]

        strength, index = strongest_claims(claim, objects, targets.valid, priors)
        positive = strength > 0
        close = torch.zeros_like(positive)
        if self.neg_iou_thr < 1:
            close |= overlap(anchors.unsqueeze(0)) > self.neg_iou_thr
        if self.ignore_iou_thr < 1:
            if not hasattr(predictions, "boxes"):
                raise InputError("model.train_cfg.assigner.ignore_iou_thr: this needs a YOLOV3Head. Remove it.")
            close |= overlap(enclosing(predictions.boxes)) > self.ignore_iou_thr
        return Assignment(targets, index, positive, ignored=close & ~positive)


def _iou(objects: Tensor, others: Tensor) -> Tensor:
    """[B, g, 4] x [B or 1, N, 4] -> [B, g, N]"""
    pairs = zip(objects, others.expand(len(objects), -1, -1), strict=True)
    return torch.stack([HORIZONTAL.overlaps(own, theirs) for own, theirs in pairs])


def _at_origin(boxes: Tensor) -> Tensor:
    sizes = HORIZONTAL.sizes(boxes)
    return torch.cat([torch.zeros_like(sizes), sizes], -1)
