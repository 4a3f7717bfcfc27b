"""A single-stage detector whose best boxes get a second look."""

from typing import Any

import torch
from torch import Tensor

from toolbox.arguments import Spec, call_with, require
from toolbox.models.coders.edges import edge_moves, written_like
from toolbox.models.detectors.base import Outputs
from toolbox.models.detectors.single_stage import SingleStageDetector
from toolbox.models.heads.dense import Candidates
from toolbox.models.heads.edges import EdgeRefiner
from toolbox.models.samplers import take
from toolbox.registry import MODELS
from toolbox.structures import ROTATED, Targets, box_type_of

VIEWS = 4  # candidates that are looked at for each box
SAME_OBJECT = 0.5  # IoU
UNSEEN_QUALITY = 0.5


@MODELS.register_module()
class RefinedDetector(SingleStageDetector):
    """The head's best candidates for each of `num_boxes` objects are averaged, and `EdgeRefiner` moves the box twice.

    Its estimate of the IoU multiplies the scores. Any further candidates keep their boxes, so nothing is capped.
    """

    def __init__(self, refiner: Spec | None = None, num_boxes: int = 100, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(num_boxes > 0, "num_boxes is above 0")
        finest, self.num_boxes = self.neck or self.backbone, num_boxes
        facts = {"channels": finest.out_channels[0], "stride": finest.strides[0], "box_type": self.box_type}
        self.refiner = call_with(EdgeRefiner, refiner or {}, "model.refiner", **facts)

    def loss(self, out: Outputs, targets: Targets) -> dict[str, Tensor]:
        return super().loss(out, targets) | self.refiner.loss(out.maps[0], targets)

    def decode(self, out: Outputs) -> Candidates:
        found = self.head.decode(out.out)
        require(found.boxes.ndim == 3, "RefinedDetector needs a head with one box for all classes")
        best, labels = found.scores.max(2)
        best, places = best.topk(torch.sym_min(VIEWS * self.num_boxes, best.shape[1]))
        boxes, labels = take(found.boxes, places), labels.gather(1, places)
        likeness = _overlaps(boxes) * (labels.unsqueeze(1) == labels.unsqueeze(2))
        likeness = likeness * (likeness > max(SAME_OBJECT, self.select.iou_threshold or 0))
        ranks = torch.arange(best.shape[1], device=best.device)
        leads = ~((likeness > 0) & (ranks.unsqueeze(1) < ranks)).any(1)
        chosen = (best + leads).topk(torch.sym_min(self.num_boxes, best.shape[1])).indices

        leaders, votes = take(boxes, chosen), take(likeness, chosen) * best.square().unsqueeze(1)
        pulls = written_like(boxes.unsqueeze(1), leaders.unsqueeze(2)) - leaders.unsqueeze(2)
        voted = leaders + (votes.unsqueeze(3) * pulls).sum(2) / votes.sum(2, keepdim=True).clamp(min=1e-20)
        refined, logits = self.refiner(out.maps[0], self.refiner(out.maps[0], voted)[0])

        quality = torch.full_like(best, UNSEEN_QUALITY).scatter(1, chosen, logits.sigmoid()) * leads
        quality = torch.full_like(found.scores[..., 0], UNSEEN_QUALITY).scatter(1, places, quality)
        boxes = found.boxes.scatter(1, places.gather(1, chosen).unsqueeze(2).expand_as(refined), refined)
        return found._replace(scores=found.scores * quality.unsqueeze(2), boxes=boxes)


def _overlaps(boxes: Tensor) -> Tensor:
    """[B, N, N]: the IoU of boxes at one angle, and about that of others. It is quick, and exports."""
    own, others = boxes.unsqueeze(2), boxes.unsqueeze(1)
    before, after = edge_moves(own, others).split(2, 3)
    shared, other = (1 + before.clamp(max=0) + after.clamp(max=0)).clamp(min=0), 1 + before + after
    shared, other = shared[..., 0] * shared[..., 1], other[..., 0] * other[..., 1]
    if box_type_of(boxes) is ROTATED:  # long boxes that cross share little
        sides, turn = ROTATED.sizes(own), written_like(others, own)[..., 4] - own[..., 4]
        shared = shared / (turn.sin().abs() * sides.amax(3) / sides.amin(3).clamp(min=1e-6)).clamp(min=1)
    return shared / (1 + other - shared)
