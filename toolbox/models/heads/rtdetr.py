"""The decoder of RT-DETRv2 (Lv et al., 2024)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models.assigners import Assigner
from toolbox.models.assigners.hungarian import L1_LOSS
from toolbox.models.coders.edges import centred, uncentred
from toolbox.models.coders.logit import units
from toolbox.models.heads import dense
from toolbox.models.heads.denoising import Denoising
from toolbox.models.heads.queries import BoxLayers, Guesses, QueryHead
from toolbox.models.layers import BATCH_NORM, conv_block
from toolbox.models.layers.attention import Activation, DeformableAttention, TransformerLayer, mlp, zeroed
from toolbox.models.priors import MlvlPointGenerator
from toolbox.models.samplers import take
from toolbox.registry import HEADS
from toolbox.structures import HORIZONTAL, ROTATED, BoxType, Priors, Targets

CODERS = {HORIZONTAL: {"type": "LogitCoder"}, ROTATED: {"type": "RotatedLogitCoder"}}
VARIFOCAL_LOSS = {"type": "VarifocalLoss"}
FIRST_ANCHOR, BORDER = 0.05, 0.01  # shares of the image


@HEADS.register_module()
class RTDETRHead(QueryHead):
    """The cells that score best seed the queries. Each layer reads the maps about a query's box, and moves it.

    `num_points` are read on each map, or on each as listed. `num_denoising` and `label_noise` are `Denoising`'s.
    Under the default `bbox_coder` boxes are shares of the image. One that is relative to boxes, such as
    `DeltaXYWHBBoxCoder`, learns faster, and lets a model that trained on windows see whole images.
    `loss_bbox` then compares its codes.
    """

    class_layers = ("seed_class", "class_embed", "denoising")
    projects = True  # whether attention has layers before and after it samples, or else a gate

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        box_type: BoxType,
        assigner: Assigner | None = None,
        max_objects: int = 0,
        num_queries: int = 300,
        max_queries: int | None = None,
        feat_channels: int | None = None,
        num_layers: int = 3,
        num_heads: int = 8,
        num_points: int | Sequence[int] = 4,
        feedforward_channels: int = 1024,
        activation: Activation = "relu",
        num_denoising: int = 100,
        label_noise: float = 0.25,
        norm_cfg: Spec = BATCH_NORM,
        bbox_coder: Spec | None = None,
        loss_cls: Spec = VARIFOCAL_LOSS,
        loss_bbox: Spec = L1_LOSS,
        loss_iou: Spec | None = None,
    ) -> None:
        super().__init__(box_type, assigner, num_queries, max_objects, max_queries, loss_bbox, loss_iou)
        points = [num_points] * len(strides) if isinstance(num_points, int) else num_points
        require(len(points) == len(strides) and min(points) > 0, f"num_points is one number or {len(strides)}, above 0")
        require(num_layers > 0 and num_denoising >= 0, "num_layers is above 0, and num_denoising 0 or more")
        self.strides, self.width = tuple(strides), feat_channels or dense.common_width(in_channels, None)
        self.loss_cls, width = dense.build_sigmoid_loss(loss_cls), self.width
        self.prior_generator = MlvlPointGenerator(strides, box_type)
        self.coder = dense.build_coder(bbox_coder or CODERS[box_type], box_type, ["framed", "boxes"])

        self.input_proj = nn.ModuleList(
            conv_block(each, width, 1, 1, norm_cfg, None) if self.projects or each != width else nn.Identity()
            for each in in_channels
        )
        self.seed_layers = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.seed_class, self.seed_box = _class_layer(width, num_classes), BoxLayers(width, self.coder.code_size)
        self.denoising = Denoising(num_classes, width, num_denoising, label_noise) if num_denoising else None
        self.place_embed = mlp(4, 2 * width, width)
        self.turn_embed = zeroed(nn.Linear(2, width, bias=False)) if box_type is ROTATED else None
        attention = [DeformableAttention(width, num_heads, points, self.projects) for _ in range(num_layers)]
        self.layers = nn.ModuleList(
            TransformerLayer(width, num_heads, feedforward_channels, activation, cross=each, gated=not self.projects)
            for each in attention
        )
        self.class_embed = nn.ModuleList(_class_layer(width, num_classes) for _ in self.layers)
        self.bbox_embed = nn.ModuleList(BoxLayers(width, self.coder.code_size) for _ in self.layers)

    def forward(self, maps: Sequence[Tensor], sizes: Tensor, targets: Targets | None = None) -> Guesses:
        sizes, maps = sizes.float().clamp(min=1), [project(x) for project, x in zip(self.input_proj, maps, strict=True)]
        queries, logits, boxes = self._seeds(maps, sizes, targets)
        count, levels = queries.shape[1], [x.permute(0, 2, 3, 1) for x in maps]
        if targets is None or self.denoising is None:
            return _after(logits, boxes, self.refine(queries.detach(), boxes.detach(), levels, sizes, None))
        noisy = self.denoising(targets)
        # Every query may look at the seeded ones, but a noisy one is seen only by its own group.
        groups = nn.functional.pad(noisy.groups, (count, 0), value=-1)
        allowed = (groups == groups.unsqueeze(1)) | (groups < 0)
        starts = torch.cat([queries.detach(), noisy.queries], 1), torch.cat([boxes.detach(), noisy.boxes], 1)
        both = self.refine(*starts, levels, sizes, allowed)
        seeded, denoised = _some(both, 0, count), _some(both, count, len(noisy.groups))
        match = noisy.match.map(lambda each: each.repeat(1, both.boxes.shape[1]))
        return _after(logits, boxes, seeded)._replace(denoising=(denoised, match))

    def refine(self, x: Tensor, boxes: Tensor, maps: list[Tensor], sizes: Tensor, allowed: Tensor | None) -> Guesses:
        stages = []
        for layer, classify, move in zip(self.layers, self.class_embed, self.bbox_embed, strict=True):
            boxes = boxes.detach()
            x = layer(x, self.places(boxes, sizes), allowed, (centred(boxes), maps, self.strides))
            boxes = self.moved(boxes, move(x), sizes)
            stages.append((classify(x).float(), boxes))
        logits, boxes = (torch.stack(each, 1) for each in zip(*stages, strict=True))
        return Guesses(logits, boxes, sizes)

    def places(self, boxes: Tensor, sizes: Tensor) -> Tensor:
        places = self.place_embed(centred(boxes)[..., :4] / units(sizes.unsqueeze(1), 4))
        if self.turn_embed is None:
            return places
        turn = 2 * boxes[..., 4:]
        return places + self.turn_embed(torch.cat([turn.sin(), turn.cos()], 2))

    def moved(self, boxes: Tensor, codes: Tensor, sizes: Tensor) -> Tensor:
        if self.coder.reference == "framed":
            boxes = torch.cat([boxes, sizes.unsqueeze(1).expand(-1, boxes.shape[1], -1)], 2)
        return self.coder.decode(boxes, codes)

    def as_numbers(self, boxes: Tensor, true_boxes: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        if self.coder.reference == "framed":
            return super().as_numbers(boxes, true_boxes, sizes)
        return self.coder.encode(true_boxes, boxes), self.coder.encode(true_boxes, true_boxes)

    def _seeds(self, maps: Sequence[Tensor], sizes: Tensor, targets: Targets | None) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, and their logits and boxes."""
        priors, cells = self.prior_generator(maps), torch.cat([x.flatten(2) for x in maps], 2).transpose(1, 2)
        centres = priors.centres / sizes.unsqueeze(1)
        anchors: Any = priors.boxes.expand(sizes.shape[0], -1, -1)
        if self.coder.reference == "framed":
            # As published, a cell at the border stands for nothing, and its box lies in the far corner.
            sides = (FIRST_ANCHOR * 2.0**priors.levels).unsqueeze(1).expand_as(centres)
            shares = torch.cat([centres, sides], 2)
            sound = ((shares > BORDER) & (shares < 1 - BORDER)).all(2, keepdim=True)
            cells, pixels = cells * sound, shares.where(sound, 1) * units(sizes.unsqueeze(1), 4)
            anchors = self.box_type.convert(uncentred(pixels))
        with torch.no_grad():  # only the chosen few need a gradient
            best = self.seed_class(self.seed_layers(cells)).amax(2).float().masked_fill(centres.amax(2) > 1, -1e4)
            if targets is not None and self.coder.reference != "framed":
                # A box that moves by its own size could not reach an object that has no seed, so each gets one.
                best = best.scatter_add(1, _best_cells(priors, targets), 1e3 * targets.valid)
            chosen = best.topk(torch.sym_min(self.num_queries, best.shape[1])).indices
        queries = self.seed_layers(take(cells, chosen))
        boxes = self.moved(take(anchors, chosen), self.seed_box(queries), sizes)
        return queries, self.seed_class(queries).float(), boxes


def _best_cells(priors: Priors, targets: Targets) -> Tensor:
    """[B, G]: for each object, the cell whose anchor overlaps it most or, of equals, lies nearest."""
    cells, box_type = [], targets.box_type
    for boxes in targets.boxes:
        distances = torch.cdist(box_type.centres(boxes), priors.centres) / priors.strides
        cells.append((box_type.overlaps(boxes, priors.boxes) - 0.1 * distances).argmax(1))
    return torch.stack(cells)


def _class_layer(width: int, num_classes: int) -> nn.Linear:
    layer = nn.Linear(width, num_classes)
    nn.init.constant_(layer.bias, dense.RARE)
    return layer


def _after(logits: Tensor, boxes: Tensor, later: Guesses) -> Guesses:
    """With one more stage in front."""
    logits, boxes = torch.cat([logits.unsqueeze(1), later.logits], 1), torch.cat([boxes.unsqueeze(1), later.boxes], 1)
    return later._replace(logits=logits, boxes=boxes)


def _some(out: Guesses, start: int, count: int) -> Guesses:
    edges = None if out.edges is None else out.edges.narrow(2, start, count)
    return Guesses(out.logits.narrow(2, start, count), out.boxes.narrow(2, start, count), out.sizes, edges)
