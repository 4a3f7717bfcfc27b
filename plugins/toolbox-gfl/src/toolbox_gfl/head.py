"""The head of Generalized Focal Loss (Li et al., 2020)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models import share_of_total
from toolbox.models.assigners import Assigner, ATSSAssigner
from toolbox.models.coders import DistanceAnglePointCoder, DistancePointBBoxCoder
from toolbox.models.heads import RARE, Candidates, DenseHead, flatten_levels, predictor, tower
from toolbox.models.losses import box_loss, unreduced
from toolbox.models.priors import MlvlPointGenerator
from toolbox.registry import HEADS, LOSSES
from toolbox.structures import ROTATED, BoxType, Priors, Targets

GROUP_NORM = {"type": "GN", "num_groups": 32}
# Balanced evenly and given soft targets, the focal loss is the paper's quality focal loss.
QUALITY_FOCAL_LOSS = {"type": "FocalLoss", "alpha": 0.5, "loss_weight": 2.0}
DISTRIBUTION_LOSS = {"type": "DistributionFocalLoss"}
FIRST_SLOPE = -0.4  # of the logits over the bins, which puts each side about 2 strides away before any training


class GFLOutput(NamedTuple):
    logits: Tensor  # [B, N, C]
    sides: Tensor  # [B, N, 4, reg_max + 1]: logits of the distance to each side, in strides
    codes: Tensor  # [B, N, code_size]: the expected distances, and a rotated box's angle
    boxes: Tensor  # [B, N, D]
    priors: Priors


@HEADS.register_module()
class GFLHead(DenseHead):
    """A distribution over the distance to each side, and a class score that also estimates the box's IoU.

    The bins are 0 to `reg_max` strides. A rotated box's sides are in its own axes, and its angle is
    one more number. `loss_bbox` is by default GIoU, or IoU for rotated boxes, at weight 2.
    """

    class_layers = ("gfl_cls",)

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        box_type: BoxType,
        assigner: Assigner | None = None,
        feat_channels: int | None = None,
        stacked_convs: int = 4,
        norm_cfg: Spec | None = GROUP_NORM,
        reg_max: int = 16,
        loss_cls: Spec = QUALITY_FOCAL_LOSS,
        loss_bbox: Spec | None = None,
        loss_dfl: Spec = DISTRIBUTION_LOSS,
    ) -> None:
        super().__init__()
        require(reg_max >= 1, "reg_max is at least 1")
        self.num_classes, self.bins = num_classes, reg_max + 1
        self.assigner = assigner or ATSSAssigner()
        self.prior_generator = MlvlPointGenerator(strides, box_type)
        self.coder = DistanceAnglePointCoder() if box_type is ROTATED else DistancePointBBoxCoder()
        overlap = {"type": "RotatedIoULoss" if box_type is ROTATED else "GIoULoss", "loss_weight": 2.0}
        self.loss_cls, self.loss_dfl = LOSSES.build(loss_cls), LOSSES.build(loss_dfl)
        self.loss_bbox = LOSSES.build(loss_bbox or overlap, box_type=box_type)
        require(getattr(self.loss_cls, "use_sigmoid", True), "there is no background class, so set use_sigmoid=True")

        self.cls_convs, width = tower(in_channels, feat_channels, stacked_convs, norm_cfg)
        self.reg_convs, width = tower(in_channels, feat_channels, stacked_convs, norm_cfg)
        self.gfl_cls = predictor(width, num_classes, bias=RARE)
        self.gfl_reg = predictor(width, 4 * self.bins + self.coder.code_size - 4)
        self.scales = nn.Parameter(torch.ones(len(strides)))
        with torch.no_grad():
            self.gfl_reg.get_parameter("bias")[: 4 * self.bins] = FIRST_SLOPE * torch.arange(self.bins).repeat(4)

    def forward(self, maps: Sequence[Tensor]) -> GFLOutput:
        logits = flatten_levels([self.gfl_cls(self.cls_convs(x)) for x in maps], self.num_classes)
        levels = [self.gfl_reg(self.reg_convs(x)) * scale for x, scale in zip(maps, self.scales.unbind(), strict=True)]
        raw = flatten_levels(levels, self.gfl_reg.out_channels)
        sides = raw[..., : 4 * self.bins].unflatten(2, (4, self.bins))
        distances = (sides.softmax(3) * torch.arange(self.bins, device=raw.device)).sum(3)
        codes, priors = torch.cat([distances, raw[..., 4 * self.bins :]], 2), self.prior_generator(maps)
        return GFLOutput(logits, sides, codes, self.coder.decode(priors.points, codes), priors)

    def loss(self, out: GFLOutput, targets: Targets) -> dict[str, Tensor]:
        match = self.assigner(out.priors, targets, out)
        positives = match.positives()
        with torch.no_grad():
            quality = targets.box_type.overlaps(out.boxes, match.boxes, aligned=True)  # [B, N]
            # Boxes are learned most where the classifier will let them be seen.
            weight = positives.of(out.logits).amax(1).sigmoid() * positives.weight  # [P]
        classes = unreduced(self.loss_cls, out.logits, match.one_hot(self.num_classes) * quality.unsqueeze(2))

        points, true_boxes = positives.of_priors(out.priors.points), positives.of(match.boxes)
        boxes = box_loss(self.loss_bbox, self.coder, points, positives.of(out.codes), true_boxes)
        sides = unreduced(self.loss_dfl, positives.of(out.sides), self.coder.encode(points, true_boxes)[:, :4])
        total_weight = share_of_total(weight.sum(), at_least=1e-6)
        return {
            "loss_cls": (classes.sum(2) * ~match.ignored).sum() / share_of_total(positives.weight.sum()),
            "loss_bbox": (boxes * weight).sum() / total_weight,
            "loss_dfl": (sides.mean(1) * weight).sum() / total_weight,
        }

    def decode(self, out: GFLOutput) -> Candidates:
        return Candidates(out.logits.sigmoid(), out.boxes, out.priors.counts)
