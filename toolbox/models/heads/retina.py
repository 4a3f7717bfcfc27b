"""The head of RetinaNet (Lin et al., 2017)."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from toolbox.arguments import Spec
from toolbox.models.assigners import Assigner, MaxIoUAssigner
from toolbox.models.averaging import share_of_total
from toolbox.models.heads import dense
from toolbox.models.losses import box_loss
from toolbox.registry import HEADS, LOSSES, PRIORS
from toolbox.structures import BoxType, Priors, Targets

ANCHORS = {"type": "AnchorGenerator"}


class RetinaOutput(NamedTuple):
    logits: Tensor  # [B, N, C]
    codes: Tensor  # [B, N, code_size]
    priors: Priors


@HEADS.register_module()
class RetinaHead(dense.DenseHead):
    """Class scores and a box for every anchor, from two towers that all levels share."""

    class_layers = ("retina_cls",)

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        box_type: BoxType,
        assigner: Assigner | None = None,
        feat_channels: int | None = None,
        stacked_convs: int = 4,
        norm_cfg: Spec | None = None,
        anchor_generator: Spec = ANCHORS,
        bbox_coder: Spec | None = None,
        loss_cls: Spec = dense.FOCAL_LOSS,
        loss_bbox: Spec = dense.L1_LOSS,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.assigner = assigner or MaxIoUAssigner()
        self.prior_generator = PRIORS.build(anchor_generator, strides=strides, box_type=box_type)
        self.coder = dense.build_coder(bbox_coder or dense.DELTA_CODERS[box_type], box_type, ["boxes"])
        self.loss_cls = dense.build_sigmoid_loss(loss_cls)
        self.loss_bbox = LOSSES.build(loss_bbox, box_type=box_type)

        anchors = self.prior_generator.per_cell
        self.cls_convs, width = dense.tower(in_channels, feat_channels, stacked_convs, norm_cfg)
        self.reg_convs, width = dense.tower(in_channels, feat_channels, stacked_convs, norm_cfg)
        self.retina_cls = dense.predictor(width, anchors * num_classes, bias=dense.RARE)
        self.retina_reg = dense.predictor(width, anchors * self.coder.code_size)

    def forward(self, maps: Sequence[Tensor]) -> RetinaOutput:
        return RetinaOutput(
            dense.flatten_levels([self.retina_cls(self.cls_convs(x)) for x in maps], self.num_classes),
            dense.flatten_levels([self.retina_reg(self.reg_convs(x)) for x in maps], self.coder.code_size),
            self.prior_generator(maps),
        )

    def loss(self, out: RetinaOutput, targets: Targets) -> dict[str, Tensor]:
        match = self.assigner(out.priors, targets, out)
        positives = match.positives()
        count = share_of_total(match.count(match.positive))
        anchors = positives.of_priors(out.priors.boxes)
        boxes = box_loss(self.loss_bbox, self.coder, anchors, positives.of(out.codes), positives.of(match.boxes))
        return {
            "loss_cls": dense.class_loss(self.loss_cls, out.logits, match) / count,
            "loss_bbox": (boxes * positives.weight).sum() / count,
        }

    def decode(self, out: RetinaOutput) -> dense.Candidates:
        boxes = self.coder.decode(out.priors.boxes, out.codes)
        return dense.Candidates(out.logits.sigmoid(), boxes, out.priors.counts)
