"""The layers of detection transformers."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolbox.arguments import require
from toolbox.models.layers.sampling import read_at

Activation = Literal["relu", "gelu", "silu"]
ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU}


def mlp(*widths: int, activation: Activation = "relu") -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), ACTIVATIONS[activation]())]
    return nn.Sequential(*layers[:-1])


def frequencies(count: int, like: Tensor) -> Tensor:
    """Of a position's sines, from 1 down towards 1 / 10,000."""
    return 1e-4 ** (torch.arange(count, device=like.device) / count)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        require(heads > 0 and width % heads == 0, f"the width, {width}, is a multiple of num_heads")
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (_spread(nn.Linear(width, width)) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor | None = None) -> Tensor:
        """[B, Q, C] and twice [B, K, C]. `allowed` broadcasts to [B, heads, Q, K]."""
        q, k, v = (
            project(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for project, x in ((self.q_proj, queries), (self.k_proj, keys), (self.v_proj, values))
        )
        return self.out_proj(torch.cat(F.scaled_dot_product_attention(q, k, v, allowed).unbind(1), 2))


class DeformableAttention(nn.Module):
    """Each head of a query reads `points[level]` places of each map, in and about its box (Zhu et al., 2021).

    The places turn with a rotated box. Unless it `projects`, it reads the maps and answers as they are.
    """

    shares: Tensor

    def __init__(self, width: int, heads: int, points: Sequence[int], projects: bool) -> None:
        super().__init__()
        self.heads, self.points = heads, list(points)
        self.sampling_offsets = nn.Linear(width, heads * sum(points) * 2)
        self.attention_weights = nn.Linear(width, heads * sum(points))
        self.value_proj, self.output_proj = (
            _spread(nn.Linear(width, width)) if projects else nn.Identity() for _ in range(2)
        )
        shares = torch.tensor([[0.5 / count] for count in points for _ in range(count)])
        self.register_buffer("shares", shares, persistent=False)
        # Each head starts on a ray of its own, from the box's centre to its edge.
        angles = torch.arange(heads) * 2 * math.pi / heads
        rays = F.normalize(torch.stack([angles.cos(), angles.sin()], 1), math.inf)
        steps = torch.tensor([[step + 1.0] for count in points for step in range(count)])
        self.sampling_offsets.bias = nn.Parameter((rays.unsqueeze(1) * steps).flatten())
        for weight in (self.sampling_offsets.weight, *self.attention_weights.parameters()):
            nn.init.zeros_(weight)

    def forward(self, queries: Tensor, boxes: Tensor, maps: Sequence[Tensor], strides: Sequence[int]) -> Tensor:
        """`boxes` [B, Q, 4 or 5] are centres, sides and any angle, in pixels. `maps` are [B, H, W, C]."""
        centres, sides, angle = boxes[:, None, :, None].split([2, 2, boxes.shape[2] - 4], -1)
        offsets = self.sampling_offsets(queries).unflatten(2, (self.heads, -1, 2)).transpose(1, 2) * self.shares * sides
        if angle.shape[-1]:
            along, across = offsets.split(1, -1)
            offsets = offsets * angle.cos() + torch.cat([-across, along], -1) * angle.sin()
        weights = self.attention_weights(queries).unflatten(2, (self.heads, -1)).softmax(3).transpose(1, 2)
        levels = (centres + offsets).flatten(0, 1).split(self.points, 2), weights.flatten(0, 1).split(self.points, 2)
        total: Any = 0
        for level, stride, places, weight in zip(maps, strides, *levels, strict=True):
            values = self.value_proj(level).permute(0, 3, 1, 2).unflatten(1, (self.heads, -1)).flatten(0, 1)
            total = total + (read_at(values, stride, places) * weight.unsqueeze(1)).sum(3)
        return self.output_proj(total.unflatten(0, (-1, self.heads)).flatten(1, 2).transpose(1, 2))


class TransformerLayer(nn.Module):
    """Attention among the tokens, then any `cross` attention, then a feed-forward network. A norm follows each.

    With `gated`, the tokens choose how much to take of themselves and of what `cross` finds.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        activation: Activation = "relu",
        dropout: float = 0.0,
        cross: nn.Module | None = None,
        gated: bool = False,
    ) -> None:
        super().__init__()
        require(hidden > 0 and 0 <= dropout < 1, "feedforward_channels is above 0, and dropout from 0 to below 1")
        self.self_attn, self.self_norm = Attention(width, heads), nn.LayerNorm(width)
        self.cross_attn, self.cross_norm = cross, nn.LayerNorm(width) if cross else None
        self.gate = zeroed(nn.Linear(2 * width, 2 * width)) if gated else None
        self.ffn, self.ffn_norm = mlp(width, hidden, width, activation=activation), nn.LayerNorm(width)
        self.drop = nn.Dropout(dropout)

    def forward(self, x: Tensor, places: Tensor, allowed: Tensor | None = None, context: Sequence[Any] = ()) -> Tensor:
        """`places` embed where the tokens `x` [B, N, C] are. `context` is what `cross` takes beside them."""
        placed = x + places
        x = self.self_norm(x + self.drop(self.self_attn(placed, placed, x, allowed)))
        if self.cross_attn is not None and self.cross_norm is not None:
            found = self.drop(self.cross_attn(x + places, *context))
            if self.gate is not None:
                kept, taken = self.gate(torch.cat([x, found], 2)).sigmoid().chunk(2, 2)
                x, found = x * kept, found * taken
            x = self.cross_norm(x + found)
        return self.ffn_norm(x + self.drop(self.ffn(x)))


def zeroed(layer: Any) -> Any:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def _spread(layer: nn.Linear) -> nn.Linear:
    nn.init.xavier_uniform_(zeroed(layer).weight)
    return layer
