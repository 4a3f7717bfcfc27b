"""The head of RTMDet and RTMDet-R (Lyu et al., 2022)."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models.assigners import Assigner, DynamicSoftLabelAssigner
from toolbox.models.averaging import share_of_total
from toolbox.models.heads import dense
from toolbox.models.layers import BATCH_NORM, SILU, conv_block
from toolbox.models.losses import box_loss
from toolbox.models.losses.overlap import OVERLAP_LOSSES
from toolbox.models.priors import MlvlPointGenerator
from toolbox.registry import HEADS, LOSSES
from toolbox.structures import BoxType, Priors, Targets

QUALITY_FOCAL_LOSS = {"type": "QualityFocalLoss"}


class RTMDetOutput(NamedTuple):
    logits: Tensor  # [B, N, C]
    codes: Tensor  # [B, N, code_size]
    boxes: Tensor  # [B, N, D]: the codes, decoded
    priors: Priors


class SharedConv(nn.Module):
    """A 3x3 convolution that all levels share, with a norm for each, since their statistics differ."""

    def __init__(self, in_channels: int, out_channels: int, levels: int, norm_cfg: Spec, act_cfg: Spec) -> None:
        super().__init__()
        block = conv_block(in_channels, out_channels, 3, norm_cfg=norm_cfg, act_cfg=act_cfg)
        nn.init.normal_(block.conv.weight, std=0.01)
        assert block.norm is not None and block.activate is not None
        self.conv, self.activate = block.conv, block.activate
        self.norms = nn.ModuleList(copy.deepcopy(block.norm) for _ in range(levels))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [self.activate(norm(self.conv(x))) for norm, x in zip(self.norms, maps, strict=True)]


@HEADS.register_module(name=["RTMDetHead", "RTMDetSepBNHead"])
class RTMDetHead(dense.DenseHead):
    """A box for every point, and class scores that learn its IoU with the object.

    Points lie `offset` cells from each cell's top-left corner. The network predicts distances to a box's
    sides in strides or, with `exp_on_reg`, their logarithms. A coder that is relative to boxes gets a square
    around each point.
    """

    class_layers = ("rtm_cls",)

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        box_type: BoxType,
        assigner: Assigner | None = None,
        feat_channels: int | None = None,
        stacked_convs: int = 2,
        pred_kernel_size: int = 1,
        norm_cfg: Spec = BATCH_NORM,
        act_cfg: Spec = SILU,
        exp_on_reg: bool = False,
        offset: float = 0.0,
        bbox_coder: Spec | None = None,
        loss_cls: Spec = QUALITY_FOCAL_LOSS,
        loss_bbox: Spec | None = None,
    ) -> None:
        super().__init__()
        require(pred_kernel_size > 0 and pred_kernel_size % 2, "pred_kernel_size is odd")
        self.num_classes, self.exp_on_reg = num_classes, exp_on_reg
        self.assigner = assigner or DynamicSoftLabelAssigner()
        self.prior_generator = MlvlPointGenerator(strides, box_type, offset)
        self.coder = dense.build_coder(bbox_coder or dense.DISTANCE_CODERS[box_type], box_type, ["points", "boxes"])
        self.has_distances = self.coder.reference == "points"
        require(self.has_distances or not exp_on_reg, "exp_on_reg needs a coder of distances")
        self.loss_cls = dense.build_sigmoid_loss(loss_cls)
        self.loss_bbox = LOSSES.build(loss_bbox or OVERLAP_LOSSES[box_type], box_type=box_type)

        width = dense.common_width(in_channels, feat_channels)
        self.cls_convs, self.reg_convs = nn.Sequential(), nn.Sequential()
        for _ in range(stacked_convs):
            for tower in (self.cls_convs, self.reg_convs):
                tower.append(SharedConv(width, feat_channels or width, len(strides), norm_cfg, act_cfg))
            width = feat_channels or width
        self.rtm_cls = nn.ModuleList(dense.predictor(width, num_classes, dense.RARE, pred_kernel_size) for _ in strides)
        self.rtm_reg = nn.ModuleList(dense.predictor(width, self.coder.code_size, 0, pred_kernel_size) for _ in strides)
        # Boxes start a stride from each point. A larger start would leave small objects an IoU too low to learn from.
        for layer in self.rtm_reg if self.has_distances and not exp_on_reg else ():
            nn.init.ones_(layer.get_parameter("bias")[:4])

    def forward(self, maps: Sequence[Tensor]) -> RTMDetOutput:
        logits = [layer(x) for layer, x in zip(self.rtm_cls, self.cls_convs(maps), strict=True)]
        raw = [layer(x) for layer, x in zip(self.rtm_reg, self.reg_convs(maps), strict=True)]
        codes, priors = dense.flatten_levels(raw, self.coder.code_size), self.prior_generator(maps)
        if self.exp_on_reg:
            codes = torch.cat([codes[..., :4].clamp(max=dense.MAX_LOG_DISTANCE).exp(), codes[..., 4:]], 2)
        boxes = self.coder.decode(self._reference(priors), codes)
        return RTMDetOutput(dense.flatten_levels(logits, self.num_classes), codes, boxes, priors)

    def loss(self, out: RTMDetOutput, targets: Targets) -> dict[str, Tensor]:
        match = self.assigner(out.priors, targets, out)
        positives = match.positives()
        true_boxes, predicted = positives.of(match.boxes), positives.of(out.boxes).detach()
        quality = targets.box_type.overlaps(predicted, true_boxes, aligned=True) * positives.weight  # [P]
        total = share_of_total(quality.sum())

        classes = dense.class_loss(self.loss_cls, out.logits, match, positives.spread(quality))
        reference = positives.of_priors(self._reference(out.priors))
        boxes = box_loss(self.loss_bbox, self.coder, reference, positives.of(out.codes), true_boxes)
        return {"loss_cls": classes / total, "loss_bbox": (boxes * quality).sum() / total}

    def decode(self, out: RTMDetOutput) -> dense.Candidates:
        return dense.Candidates(out.logits.sigmoid(), out.boxes, out.priors.counts)

    def _reference(self, priors: Priors) -> Tensor:
        return priors.points if self.has_distances else priors.boxes
