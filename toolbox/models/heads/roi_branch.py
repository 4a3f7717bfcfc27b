"""A classifier and a box regressor on the features of RoIs."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models.assigners import Assignment
from toolbox.models.averaging import share_of_total
from toolbox.models.heads import dense
from toolbox.models.losses import box_loss, unreduced
from toolbox.registry import LOSSES
from toolbox.structures import HORIZONTAL, BoxType


class BranchOutput(NamedTuple):
    logits: Tensor  # [B, P, C], and under a softmax one more for background
    codes: Tensor  # [B, P, C or 1, code_size]
    rois: Tensor  # [B, P, D], in the branch's box type


class Branch(nn.Module):
    """The coder decides its box type, and `loss_cls` whether scores are a softmax or sigmoids.

    With `reg_class_agnostic`, all classes share one box. With `iou_aware`, an object's score learns the IoU
    of its refined box in place of 1, so that NMS keeps the box that fits best.
    """

    def __init__(
        self,
        num_classes: int,
        in_features: int,
        box_type: BoxType,
        bbox_coder: Spec | None = None,
        reg_class_agnostic: bool = False,
        iou_aware: bool = False,
        loss_cls: Spec = dense.SOFTMAX_CROSS_ENTROPY,
        loss_bbox: Spec = dense.L1_LOSS,
    ) -> None:
        super().__init__()
        bbox_coder = bbox_coder or {
            **dense.DELTA_CODERS[box_type],
            "target_stds": (0.1, 0.1, 0.2, 0.2, 0.1)[: box_type.dim],
        }
        self.box_type = dense.box_type_of_coder(bbox_coder, box_type)
        require(self.box_type in (HORIZONTAL, box_type), "a coder of rotated boxes needs model.box_type='rotated'")
        self.coder = dense.build_coder(bbox_coder, self.box_type, ["boxes"])
        self.loss_cls = dense.build_class_loss(loss_cls)
        self.loss_bbox = LOSSES.build(loss_bbox, box_type=self.box_type)
        self.num_classes, self.iou_aware = num_classes, iou_aware

        # Background has a layer of its own, so that every row of these belongs to a class.
        softmax = not getattr(self.loss_cls, "use_sigmoid", True)
        self.fc_cls = _linear(in_features, num_classes, std=0.01, bias=0 if softmax else dense.RARE)
        self.fc_background = _linear(in_features, 1, std=0.01) if softmax else None
        self.fc_reg = _linear(in_features, self.coder.code_size * (1 if reg_class_agnostic else num_classes), std=0.001)
        self.class_layers = ("fc_cls",) if reg_class_agnostic else ("fc_cls", "fc_reg")

    def forward(self, features: Tensor, rois: Tensor) -> BranchOutput:
        logits = self.fc_cls(features)
        if self.fc_background:
            logits = torch.cat([logits, self.fc_background(features)], 2)
        codes = self.fc_reg(features).unflatten(2, (self.coder.code_size, -1)).transpose(2, 3)
        return BranchOutput(logits.float(), codes.float(), self.box_type.convert(rois))

    def loss(self, out: BranchOutput, match: Assignment) -> dict[str, Tensor]:
        match = replace(match, targets=match.targets.as_type(self.box_type))
        count = share_of_total((~match.ignored).sum())
        hot = match.one_hot(self.num_classes)
        codes = out.codes.squeeze(2) if out.codes.shape[2] == 1 else (out.codes * hot.unsqueeze(3)).sum(2)
        if self.iou_aware:
            fit = self.box_type.overlaps(self.coder.decode(out.rois, codes.detach()), match.boxes, aligned=True)
            hot = hot * fit.unsqueeze(2)
        wanted = torch.cat([hot, 1 - hot.sum(2, keepdim=True)], 2) if self.fc_background else hot
        classes = unreduced(self.loss_cls, out.logits, wanted).sum(2)

        positives = match.positives()
        boxes = box_loss(self.loss_bbox, self.coder, *map(positives.of, (out.rois, codes, match.boxes)))
        return {
            "loss_cls": (classes * ~match.ignored).sum() / count,
            "loss_bbox": (boxes * positives.weight).sum() / count,
        }

    def decode(self, out: BranchOutput, valid: Tensor) -> dense.Candidates:
        scores = out.logits.softmax(2).narrow(2, 0, self.num_classes) if self.fc_background else out.logits.sigmoid()
        boxes = self.coder.decode(out.rois.unsqueeze(2), out.codes)
        boxes = boxes.squeeze(2) if boxes.shape[2] == 1 else boxes
        return dense.Candidates(scores * valid.unsqueeze(2), boxes, [valid.shape[1]])


def _linear(in_features: int, out_features: int, std: float, bias: float = 0.0) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.normal_(layer.weight, std=std)
    nn.init.constant_(layer.bias, bias)
    return layer
