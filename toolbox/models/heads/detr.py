"""The transformer of DETR (Carion et al., 2020)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import Spec, require
from toolbox.models.assigners import Assigner, Assignment, HungarianAssigner
from toolbox.models.assigners.hungarian import L1_LOSS
from toolbox.models.coders.edges import uncentred
from toolbox.models.coders.logit import units
from toolbox.models.heads import dense
from toolbox.models.heads.queries import BoxLayers, Guesses, QueryHead, per_stage
from toolbox.models.layers.attention import Activation, Attention, TransformerLayer, frequencies
from toolbox.models.losses import unreduced
from toolbox.registry import HEADS
from toolbox.structures import BoxType


@HEADS.register_module()
class DETRHead(QueryHead):
    """An encoder over the last map, and a decoder of learnt queries, each of which gives one box and one class.

    Classes are a softmax with "no object", whose loss has the weight `background_weight`.
    """

    class_layers = ("class_embed",)

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        box_type: BoxType,
        assigner: Assigner | None = None,
        max_objects: int = 0,
        num_queries: int = 100,
        max_queries: int | None = None,
        feat_channels: int = 256,
        num_encoder_layers: int = 6,
        num_layers: int = 6,
        num_heads: int = 8,
        feedforward_channels: int = 2048,
        activation: Activation = "relu",
        dropout: float = 0.1,
        background_weight: float = 0.1,
        loss_cls: Spec = dense.SOFTMAX_CROSS_ENTROPY,
        loss_bbox: Spec = L1_LOSS,
        loss_iou: Spec | None = None,
    ) -> None:
        assigner = assigner or HungarianAssigner(dense.SOFTMAX_CROSS_ENTROPY)
        super().__init__(box_type, assigner, num_queries, max_objects, max_queries, loss_bbox, loss_iou)
        require(feat_channels > 0 and feat_channels % 4 == 0, "feat_channels is a multiple of 4")
        require(num_layers > 0 and background_weight > 0, "num_layers and background_weight are above 0")
        self.stride, self.background_weight, width = strides[-1], background_weight, feat_channels
        self.loss_cls = dense.build_class_loss(loss_cls)
        require(not getattr(self.loss_cls, "use_sigmoid", True), "loss_cls is a softmax, with use_sigmoid=False")

        def layer(cross: nn.Module | None) -> nn.Module:
            return TransformerLayer(width, num_heads, feedforward_channels, activation, dropout, cross)

        self.input_proj, self.queries = nn.Conv2d(in_channels[-1], width, 1), nn.Embedding(self.num_queries, width)
        self.encoder = nn.ModuleList(layer(None) for _ in range(num_encoder_layers))
        self.layers = nn.ModuleList(layer(Attention(width, num_heads)) for _ in range(num_layers))
        self.norm, self.bbox_embed = nn.LayerNorm(width), BoxLayers(width, box_type.dim)
        self.class_embed, self.no_object = nn.Linear(width, num_classes), nn.Linear(width, 1)
        nn.init.normal_(self.bbox_embed.get_parameter("layers.4.weight"), std=0.03)  # or all boxes would start alike

    def forward(self, maps: Sequence[Tensor], sizes: Tensor) -> Guesses:
        sizes, x = sizes.float().clamp(min=1), self.input_proj(maps[-1])
        cells, (places, real) = x.flatten(2).transpose(1, 2), self._places(x, sizes)
        for layer in self.encoder:
            cells = layer(cells, places, real)
        queries, stages = self.queries.weight.expand(sizes.shape[0], -1, -1), []
        x, context = torch.zeros_like(queries), (cells + places, cells, real)
        for layer in self.layers:
            stages.append(x := layer(x, queries, None, context))
        x = self.norm(torch.stack(stages, 1))
        codes = self.bbox_embed(x)
        boxes = torch.cat([codes[..., :4].sigmoid() * units(sizes[:, None, None], 4), codes[..., 4:]], 3)
        return Guesses(torch.cat([self.class_embed(x), self.no_object(x)], 3).float(), uncentred(boxes), sizes)

    def class_loss(self, out: Guesses, match: Assignment) -> Tensor:
        wanted = torch.cat([match.one_hot(out.logits.shape[3] - 1), ~match.positive.unsqueeze(2)], 2)
        weight = torch.where(match.positive, 1, self.background_weight) * ~match.ignored
        weight = weight * (out.sizes.amax(1, keepdim=True) > 1)  # not the blank image of an idle process
        entropy = unreduced(self.loss_cls, out.logits.flatten(1, 2), wanted).sum(2)
        return (entropy * weight).sum() / per_stage(weight, out)

    def decode(self, out: Guesses) -> dense.Candidates:
        scores = out.logits.select(1, -1).softmax(2)[..., :-1]
        likeliest = F.one_hot(scores.argmax(2), scores.shape[2])
        return dense.Candidates(scores * likeliest, out.boxes.select(1, -1), (scores.shape[1],))

    def _places(self, x: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """[B, H * W, C]: waves of how far down and across its image each cell is. [B, 1, 1, H * W]: which are in it."""
        counts = (torch.arange(side, device=x.device) + 1 for side in x.shape[2:])
        cells = torch.stack(torch.meshgrid(*counts, indexing="ij"), 2).flatten(0, 1)
        shares = cells / (sizes.flip(1) / self.stride).ceil().unsqueeze(1)
        phases = 2 * math.pi * shares.unsqueeze(3) * frequencies(x.shape[1] // 4, x)
        return torch.stack([phases.sin(), phases.cos()], 4).flatten(2), (shares <= 1).all(2)[:, None, None]
