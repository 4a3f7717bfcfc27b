"""DINOv2's plain vision transformer (Oquab et al., 2024)."""

import logging
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from xxhash import xxh3_128

from toolbox.arguments import Spec, require
from toolbox.errors import InputError, first_few
from toolbox.models.backbones.pretrained import PLACE, pretrained_source, read_weights
from toolbox.models.layers import SILU, conv_block
from toolbox.registry import BACKBONES

logger = logging.getLogger(__name__)

SIZES = {"small": (384, 12), "base": (768, 12), "large": (1024, 24)}  # width and depth
PATCH, GRID, STRIDE = 14, 37, 16
HUB_NAMES = {
    r"^embeddings\.(patch_embeddings\.)?": "",
    r"^encoder\.layer\.": "blocks.",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


class TokenCache:
    """The tokens of images that have been seen, by their pixels, in float16. A copy of a model shares it.

    An image's tokens are the same whether they were kept or not, so the cache changes only the speed.
    """

    def __init__(self, megabytes: float) -> None:
        self.room, self.in_use = megabytes * 2**20, False
        self.kept: dict[tuple[bytes, torch.Size], Tensor] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def tokens(self, image: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """For an image [3, H, W] whose padding is zero. That is left out, since it depends on the batch."""
        real = image[0].ne(0) | image[1].ne(0) | image[-1].ne(0)
        height, width = (len(used) - int(used.flip(0).int().argmax()) for used in (real.any(1), real.any(0)))
        own = image[:, : -(-height // STRIDE) * STRIDE, : -(-width // STRIDE) * STRIDE].contiguous()
        key = xxh3_128(own.numpy().data).digest(), own.shape
        if (tokens := self.kept.get(key)) is None:
            tokens = compute(own.unsqueeze(0))[0].half()
            if tokens.nbytes <= self.room:
                self.kept[key], self.room = tokens, self.room - tokens.nbytes
        return tokens


@BACKBONES.register_module()
class DINOv2(nn.Module):
    """The tokens of the blocks `out_indices`, side by side in one map of stride 16, for a `SimplePyramid`.

    The image is shrunk by 14/16 on its way in, so that a patch stands for 16 pixels. `detail_channels` adds a map of
    stride 8 from three convolutions, which are never frozen. While a `frozen` model trains on a CPU, it keeps up to
    `cache_mb` megabytes of tokens, so a pipeline that gives few distinct views of an image pays for each once.
    """

    size_divisor = STRIDE

    def __init__(
        self,
        size: Literal["small", "base", "large"] = "small",
        out_indices: Sequence[int] = (2, 7, 11),
        frozen: bool = False,
        cache_mb: float = 0,
        detail_channels: int = 0,
        init_cfg: Spec | None = None,
    ) -> None:
        from timm.models.vision_transformer import Block

        super().__init__()
        width, depth = SIZES[size]
        require(out_indices and all(0 <= index < depth for index in out_indices), f"out_indices are below {depth}")
        require(frozen or not cache_mb, "only frozen tokens can be cached. Set frozen=True, or cache_mb=0")
        require(detail_channels >= 0 and detail_channels % 16 == 0, "detail_channels is a multiple of 16")
        self.out_indices, self.source = sorted(set(out_indices)), pretrained_source(init_cfg)
        self.cache = TokenCache(cache_mb) if cache_mb > 0 else None

        self.projection = nn.Conv2d(3, width, PATCH, PATCH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embeddings = nn.Parameter(0.02 * torch.randn(1, 1 + GRID**2, width))
        self.blocks = nn.ModuleList(
            Block(width, width // 64, qkv_bias=True, init_values=1.0, norm_layer=_layer_norm)  # type: ignore[arg-type]
            for _ in range(self.out_indices[-1] + 1)
        )
        self.layernorm = _layer_norm(width)
        self.requires_grad_(not frozen)

        widths = [3, detail_channels // 4, detail_channels // 2, detail_channels] if detail_channels else []
        norm = {"type": "GN", "num_groups": 4}
        self.detail = nn.Sequential(*(conv_block(a, b, 3, 2, norm, SILU) for a, b in pairwise(widths)))
        self.out_channels = (*widths[-1:], width * len(self.out_indices))
        self.strides = (STRIDE // 2, STRIDE)[-len(self.out_channels) :]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        cache = self.cache if x.is_cpu and not torch.compiler.is_compiling() else None
        if cache and (cache.in_use or self.training):
            if not cache.in_use:
                logger.info("Each view of an image is slow only the first time, so the time left will fall.")
            cache.in_use = True
            tokens = x.new_zeros(len(x), x.shape[2] // STRIDE, x.shape[3] // STRIDE, self.out_channels[-1])
            for slot, image in zip(tokens, x, strict=True):
                own = cache.tokens(image, self._tokens)
                slot[: own.shape[0], : own.shape[1]] = own
        else:
            tokens = self._tokens(x)
        return *([self.detail(x)] if self.detail else []), tokens.permute(0, 3, 1, 2)

    def _tokens(self, x: Tensor) -> Tensor:
        """[B, rows, columns, C]"""
        rows, columns = x.shape[2] // STRIDE, x.shape[3] // STRIDE
        patches = self.projection(F.interpolate(x, (rows * PATCH, columns * PATCH), mode="bilinear"))
        first, grid = self.position_embeddings.split([1, GRID**2], 1)
        places = F.interpolate(grid.transpose(1, 2).unflatten(2, (GRID, GRID)), (rows, columns), mode="bicubic")
        tokens = (patches + places).flatten(2).transpose(1, 2)
        tokens, outs = torch.cat([(self.cls_token + first).expand(x.shape[0], -1, -1), tokens], 1), []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            outs += [self.layernorm(tokens.narrow(1, 1, rows * columns))] if index in self.out_indices else []
        return torch.cat(outs, 2).unflatten(1, (rows, columns))

    def init_weights(self) -> None:
        if self.source is None:
            logger.info("The backbone starts from random weights. %s names pretrained ones.", PLACE)
            return
        weights = {_our_name(name): value for name, value in read_weights(self.source).items()}
        for name in [name for name in weights if ".query." in name]:
            parts = [weights[name.replace("query", part)] for part in ("query", "key", "value")]
            weights[name.replace("query", "qkv")] = torch.cat(parts)
        own = {name: value for name, value in self.state_dict().items() if not name.startswith("detail.")}
        if wrong := [name for name, value in own.items() if getattr(weights.get(name), "shape", None) != value.shape]:
            raise InputError(
                f"{PLACE}: {self.source} does not fit this DINOv2 ({first_few(wrong, 3)})."
                " Name weights of the same size, such as facebook/dinov2-small."
            )
        self.load_state_dict({name: weights[name] for name in own}, strict=False)
        logger.info("Backbone weights: %s", self.source)


def _layer_norm(width: int, **options: Any) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


def _our_name(name: str) -> str:
    for pattern, ours in HUB_NAMES.items():
        name = re.sub(pattern, ours, name)
    return name
