"""The region proposal network of Faster R-CNN (Ren et al., 2015)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models.assigners import Assigner, MaxIoUAssigner
from toolbox.models.averaging import share_of_total
from toolbox.models.heads import dense
from toolbox.models.losses import box_loss, unreduced
from toolbox.models.samplers import RandomSampler, Sampler, take
from toolbox.registry import HEADS, LOSSES, PRIORS
from toolbox.structures import HORIZONTAL, BoxType, Priors, Targets

ANCHORS = {"type": "AnchorGenerator", "octave_base_scale": 8, "scales_per_octave": 1}


class RPNOutput(NamedTuple):
    logits: Tensor  # [B, N, 1]
    codes: Tensor  # [B, N, code_size]
    priors: Priors


@HEADS.register_module(name=["RPNHead", "OrientedRPNHead"])
class RPNHead(nn.Module):
    """Whether each anchor holds an object, and its box.

    The coder decides the proposals' box type. Horizontal proposals learn the boxes around rotated objects.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        box_type: BoxType,
        assigner: Assigner | None = None,
        sampler: Sampler | None = None,
        feat_channels: int | None = None,
        anchor_generator: Spec = ANCHORS,
        bbox_coder: Spec = dense.DELTA_CODERS[HORIZONTAL],
        loss_cls: Spec = dense.CROSS_ENTROPY,
        loss_bbox: Spec = dense.L1_LOSS,
    ) -> None:
        super().__init__()
        self.box_type = dense.box_type_of_coder(bbox_coder, box_type)
        require(self.box_type in (HORIZONTAL, box_type), "a coder of rotated boxes needs model.box_type='rotated'")
        self.assigner = assigner or MaxIoUAssigner(0.7, 0.3, min_pos_iou=0.3, match_enclosing=True)
        self.sampler = sampler or RandomSampler(256, 0.5)
        self.prior_generator = PRIORS.build(anchor_generator, strides=strides, box_type=self.box_type)
        self.coder = dense.build_coder(bbox_coder, self.box_type, ["boxes"])
        self.loss_cls = dense.build_sigmoid_loss(loss_cls)
        self.loss_bbox = LOSSES.build(loss_bbox, box_type=self.box_type)

        anchors = self.prior_generator.per_cell
        self.rpn_conv, width = dense.tower(in_channels, feat_channels, 1, None)
        self.rpn_cls = dense.predictor(width, anchors, kernel_size=1)
        self.rpn_reg = dense.predictor(width, anchors * self.coder.code_size, kernel_size=1)

    def forward(self, maps: Sequence[Tensor]) -> RPNOutput:
        hidden = [self.rpn_conv(x) for x in maps]
        return RPNOutput(
            dense.flatten_levels([self.rpn_cls(x) for x in hidden], 1),
            dense.flatten_levels([self.rpn_reg(x) for x in hidden], self.coder.code_size),
            self.prior_generator(maps),
        )

    def loss(self, out: RPNOutput, targets: Targets) -> dict[str, Tensor]:
        places, match = self.sampler(self.assigner(out.priors, targets.as_type(self.box_type), out))
        count = share_of_total(match.count(match.positive) + match.count(~match.positive & ~match.ignored))
        objectness = unreduced(self.loss_cls, take(out.logits, places), match.positive.unsqueeze(2).float())
        positives = match.positives()
        anchors, codes = positives.of(self._anchors(out, places)), positives.of(take(out.codes, places))
        boxes = box_loss(self.loss_bbox, self.coder, anchors, codes, positives.of(match.boxes))
        return {
            "loss_rpn_cls": (objectness.sum(2) * ~match.ignored).sum() / count,
            "loss_rpn_bbox": (boxes * positives.weight).sum() / count,
        }

    def decode(self, out: RPNOutput, nms_pre: int) -> dense.Candidates:
        """The `nms_pre` best of each level, best first."""
        best, start = [], 0
        for logits in out.logits.squeeze(2).split(out.priors.counts, 1):
            best.append(logits.topk(min(nms_pre, logits.shape[1])).indices + start)
            start += logits.shape[1]
        places = torch.cat(best, 1)
        boxes = self.coder.decode(self._anchors(out, places), take(out.codes, places))
        return dense.Candidates(take(out.logits, places).sigmoid(), boxes, [level.shape[1] for level in best])

    @staticmethod
    def _anchors(out: RPNOutput, places: Tensor) -> Tensor:
        return take(out.priors.boxes.expand(places.shape[0], -1, -1), places)
