"""The decoder of D-FINE (Peng et al., 2025)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import require
from toolbox.models.assigners import Assignment
from toolbox.models.averaging import share_of_total
from toolbox.models.coders.edges import centred, edge_moves, with_edges_moved
from toolbox.models.heads.queries import BoxLayers, Guesses, per_stage
from toolbox.models.heads.rtdetr import RTDETRHead
from toolbox.models.layers.attention import mlp, zeroed
from toolbox.registry import HEADS
from toolbox.structures import ROTATED

BINS, LIKELIEST, TEMPERATURE = 33, 4, 5


@HEADS.register_module()
class DFINEHead(RTDETRHead):
    """RT-DETR's, but after a first box each layer sharpens a distribution over where each of its edges should be.

    An edge moves by up to a side, in steps that are finer near 0, and the more so with a higher `reg_scale`. A rotated
    box's edges move along its own axes, and it also turns. `edge_weight` is for the cross-entropy with the true place,
    and `distil_weight` for each layer's divergence from the last. With `union_matches`, a query's box learns at every
    stage the object that most stages match it with.
    """

    projects = False
    bins: Tensor

    def __init__(
        self,
        reg_scale: float = 4.0,
        edge_weight: float = 0.15,
        distil_weight: float = 1.5,
        union_matches: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(reg_scale > 0 and min(edge_weight, distil_weight) >= 0, "reg_scale is above 0, the weights 0 or more")
        self.edge_weight, self.distil_weight, self.union_matches = edge_weight, distil_weight, union_matches
        self.first_box, turns = BoxLayers(self.width, self.coder.code_size), self.box_type is ROTATED
        self.bbox_embed = nn.ModuleList(BoxLayers(self.width, 4 * BINS + turns, 4 * BINS) for _ in self.layers)
        self.sureness = nn.ModuleList(mlp(4 * (LIKELIEST + 1), 64, 1) for _ in self.layers)
        for layers in self.sureness:
            zeroed(layers[-1])  # type: ignore[index]
        outer = [((reg_scale / 2 + 1) ** (2 * step / (BINS - 3)) - 1) / reg_scale for step in range(1, BINS // 2)]
        bins = [-1, *(-place for place in reversed(outer)), 0, *outer, 1]
        self.register_buffer("bins", torch.tensor(bins), persistent=False)

    def refine(self, x: Tensor, boxes: Tensor, maps: list[Tensor], sizes: Tensor, allowed: Tensor | None) -> Guesses:
        stages: list[tuple[Tensor, Tensor]] = []
        edges, earlier, codes = [], x.new_zeros(()), boxes.new_zeros(())
        parts = zip(self.layers, self.class_embed, self.bbox_embed, self.sureness, strict=True)
        for layer, classify, move, sureness in parts:
            x = layer(x, self.places(boxes, sizes).clamp(-10, 10), allowed, (centred(boxes), maps, self.strides))
            logits = classify(x).float()
            if not stages:
                stages.append((logits, self.moved(boxes, self.first_box(x), sizes)))
            codes, earlier = codes + move(x + earlier), x.detach()
            edges.append(codes[..., : 4 * BINS].unflatten(2, (4, BINS)))
            chances = edges[-1].softmax(3)
            moves = torch.cat([(chances * self.bins).sum(3), codes[..., 4 * BINS :]], 2)
            moved = with_edges_moved(stages[0][1].detach(), moves)
            likeliest = chances.topk(LIKELIEST).values
            sure = sureness(torch.cat([likeliest, likeliest.mean(3, keepdim=True)], 3).flatten(2))
            stages.append((logits + sure, moved))
            boxes = moved.detach()
        logits, boxes = (torch.stack(each, 1) for each in zip(*stages, strict=True))
        return Guesses(logits, boxes, sizes, torch.stack(edges, 1))

    def box_losses(self, out: Guesses, match: Assignment) -> dict[str, Tensor]:
        match = _union(match, out.boxes.shape[1]) if self.union_matches else match
        return super().box_losses(out, match) | self.edge_losses(out, match)

    def edge_losses(self, out: Guesses, match: Assignment) -> dict[str, Tensor]:
        assert out.edges is not None
        layers, queries = out.edges.shape[1:3]
        count = per_stage(match.positive, out)
        match = match.map(lambda each: each[:, -layers * queries :])
        positives = match.positives()
        true_boxes, boxes = positives.of(match.boxes), positives.of(out.boxes[:, -layers:].flatten(1, 2)).detach()
        first = positives.of(out.boxes[:, -layers - 1].detach().repeat(1, layers, 1))
        quality = self.box_type.overlaps(boxes, true_boxes, aligned=True) * positives.weight
        wanted = self._two_nearest_bins(edge_moves(first, true_boxes))
        entropy = -(wanted * positives.of(out.edges.flatten(1, 2)).log_softmax(2)).sum((1, 2))

        # On background, the last layer is believed as far as it is sure. Objects weigh by the root of their share.
        soft, positive = (out.edges / TEMPERATURE).log_softmax(4), match.positive.view(-1, layers, queries)[:, :-1]
        divergence = F.kl_div(soft[:, :-1], soft[:, -1:].detach(), reduction="none", log_target=True).sum(4).mean(3)
        sure = out.logits[:, -1:].detach().amax(3).sigmoid()
        belief = positives.spread(quality).view(-1, layers, queries)[:, :-1].where(positive, sure)
        on, off = (share_of_total(each.sum() / max(layers - 1, 1), 1e-6).sqrt() for each in (positive, ~positive))
        distilled = (divergence * belief / on.where(positive, off)).sum() / (on + off)
        return {
            "loss_edges": self.edge_weight * (entropy * quality).sum() / count,
            "loss_distil": self.distil_weight * TEMPERATURE**2 * distilled,
        }

    def _two_nearest_bins(self, places: Tensor) -> Tensor:
        """[..., BINS]: the distributions whose means are `places`, or as near as the bins reach."""
        passed = ((places.unsqueeze(-1) - self.bins[:-1]) / self.bins.diff()).clamp(0, 1)
        return F.pad(passed, (1, 0), value=1) - F.pad(passed, (0, 1))


def _union(match: Assignment, stages: int) -> Assignment:
    index, positive = (each.unflatten(1, (stages, -1)) for each in (match.index, match.positive))
    votes = ((index.unsqueeze(1) == index.unsqueeze(2)) & positive.unsqueeze(1)).sum(2) * positive
    # In a tie, the later stage knows better.
    best = (votes * stages + torch.arange(stages, device=index.device).unsqueeze(1)).argmax(1, keepdim=True)
    index, positive = (each.gather(1, best).squeeze(1).repeat(1, stages) for each in (index, positive))
    return Assignment(match.targets, index, positive, match.ignored)
