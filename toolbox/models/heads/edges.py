"""A second look at a box, which puts its edges where the object ends."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.averaging import share_of_total
from toolbox.models.coders.edges import places_in, with_ends_moved
from toolbox.models.layers.attention import mlp, zeroed
from toolbox.models.layers.sampling import read_at
from toolbox.models.losses import unreduced
from toolbox.models.losses.overlap import OVERLAP_LOSSES
from toolbox.models.samplers import take
from toolbox.models.samplers.disturbed import disturbed_objects
from toolbox.registry import LOSSES
from toolbox.structures import ROTATED, BoxType, Targets

ACROSS, ALONG = 7, 5  # points of the strip on an edge
MIDDLE = ((0, 0), (0.15, 0), (-0.15, 0), (0, 0.15), (0, -0.15))
POINT_WIDTH, EDGE_WIDTH = 32, 96
STEP = 0.1  # of a side, for an output of 1
SPREADS = (0.04, 0.17)  # of a side: the deviations of the errors that it learns to undo


class EdgeRefiner(nn.Module):
    """Reads a strip of the map across each edge, and finds where it stops being like the middle of the box.

    One small network serves all four edges, all sizes and all classes, and it learns from `num_samples` randomly
    disturbed true boxes of each image. So a few hundred images teach it far more than they teach a dense head.
    It also estimates the IoU of the box that it is given.
    """

    shares: Tensor
    slant: Tensor

    def __init__(
        self,
        channels: int,
        stride: int,
        box_type: BoxType,
        num_samples: int = 32,
        loss_weight: float = 0.5,
        loss_bbox: Spec | None = None,
    ) -> None:
        super().__init__()
        require(num_samples > 0, "num_samples is above 0")
        self.stride, self.box_type, self.num_samples, turns = stride, box_type, num_samples, box_type is ROTATED
        self.loss_weight = loss_weight
        self.loss_bbox = LOSSES.build(loss_bbox or OVERLAP_LOSSES[box_type], box_type=box_type)
        self.point = nn.Linear(2 * channels, POINT_WIDTH)
        self.edge = nn.Linear((1 + turns) * ACROSS * POINT_WIDTH + 2, EDGE_WIDTH)
        self.move, self.quality = zeroed(nn.Linear(EDGE_WIDTH, 1 + turns)), mlp(EDGE_WIDTH, 32, 1, activation="silu")
        # Each strip is the last one turned by a quarter, so a slant means the same on all.
        out, along = torch.meshgrid(torch.linspace(0.2, 0.8, ACROSS), torch.linspace(-0.4, 0.4, ALONG), indexing="ij")
        strips = [torch.stack(each, 2) for each in ((-out, -along), (along, -out), (out, along), (-along, out))]
        self.register_buffer("shares", torch.cat([torch.cat(strips).flatten(0, 1), torch.tensor(MIDDLE)]), False)
        self.register_buffer("slant", torch.linspace(-1, 1, ALONG).unsqueeze(1), False)

    def forward(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """From a map and `boxes` [B, K, D], better boxes, and the logits [B, K] of the given ones' IoUs."""
        read = (
            read_at(features, self.stride, places_in(boxes.unsqueeze(2), self.shares)).permute(0, 2, 3, 1).contiguous()
        )
        strips, middle = read.split([4 * ACROSS * ALONG, len(MIDDLE)], 2)
        points = F.silu(self.point(torch.cat([strips, (strips - middle.mean(2, keepdim=True)).square()], 3)))
        points, sides = points.unflatten(2, (4, ACROSS, ALONG)), self.box_type.sizes(boxes).clamp(min=2)
        profiles = [points.amax(4), *([(points * self.slant).sum(4)] if self.box_type is ROTATED else [])]
        scales = (torch.stack([sides, sides.flip(2)], 3).repeat(1, 1, 2, 1) / 32).log()
        edges = F.silu(self.edge(torch.cat([*(each.flatten(3) for each in profiles), scales], 3)))
        moves = STEP * self.move(edges).float()
        moved = with_ends_moved(boxes, torch.cat([moves[..., 0], moves[..., 1:].mean(2)], 2))
        return moved, self.quality(edges.mean(2)).squeeze(2).float()

    def loss(self, features: Tensor, targets: Targets) -> dict[str, Tensor]:
        count, present = self.num_samples, targets.valid.sum(1, keepdim=True)
        index, boxes = disturbed_objects(targets, targets.valid, count, SPREADS)
        true_boxes = take(targets.boxes, index)
        moved, logits = self(features, boxes)
        quality = self.box_type.overlaps(boxes, true_boxes, aligned=True)
        drawn = present.clamp(max=count)
        weight = self.loss_weight * drawn / (count * share_of_total(drawn.sum()))
        box_loss = unreduced(self.loss_bbox, moved.flatten(0, 1), true_boxes.flatten(0, 1)).view_as(quality)
        quality_loss = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")
        return {"loss_edges": (box_loss * weight).sum(), "loss_quality": (quality_loss * weight).sum()}
