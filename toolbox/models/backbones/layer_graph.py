"""A network that a config spells out layer by layer."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, call_with, check_kind, place_of, require
from toolbox.errors import InputError, did_you_mean
from toolbox.models.backbones.pretrained import load_pretrained, pretrained_source
from toolbox.models.layers import BATCH_NORM, LEAKY_RELU, RELU, SameMaxPool, conv_block, keep_norms_frozen
from toolbox.registry import BACKBONES

ACTIVATIONS = {"relu": RELU, "leaky_relu": LEAKY_RELU, None: None}
IMAGE = -1


class Shape(NamedTuple):
    channels: int
    stride: int


Built = tuple[nn.Module, Shape]


class Add(nn.Module):
    def forward(self, first: Tensor, *others: Tensor) -> Tensor:
        return sum(others, first)


class Concat(nn.Module):
    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat(maps, 1)


def conv(
    sources: Sequence[Shape],
    norm_cfg: Spec,
    channels: int,
    kernel_size: int = 1,
    stride: int = 1,
    groups: int = 1,
    norm: bool = True,
    activation: Literal["relu", "leaky_relu", None] = "leaky_relu",
) -> Built:
    source = _only(sources)
    require(min(channels, kernel_size, stride, groups) > 0, "channels, kernel_size, stride and groups are above 0")
    require(kernel_size % 2, f"a convolution's size must be odd, not {kernel_size}")
    require(
        source.channels % groups == channels % groups == 0,
        f"{groups} groups do not divide {source.channels} channels in and {channels} out",
    )
    block = conv_block(
        source.channels, channels, kernel_size, stride, norm_cfg if norm else None, ACTIVATIONS[activation], groups
    )
    return block, Shape(channels, source.stride * stride)


def max_pool(sources: Sequence[Shape], kernel_size: int, stride: int = 1) -> Built:
    source = _only(sources)
    require(min(kernel_size, stride) > 0, "kernel_size and stride are above 0")
    return SameMaxPool(kernel_size, stride), Shape(source.channels, source.stride * stride)


def upsample(sources: Sequence[Shape], factor: int = 2) -> Built:
    source = _only(sources)
    require(factor > 0 and source.stride % factor == 0, f"a map of stride {source.stride} cannot grow {factor} times")
    return nn.Upsample(scale_factor=factor), Shape(source.channels, source.stride // factor)


def dropout(sources: Sequence[Shape], probability: float) -> Built:
    require(0 <= probability < 1, "probability is 0 or more, and below 1")
    return nn.Dropout(probability), _only(sources)


def add(sources: Sequence[Shape]) -> Built:
    shapes = " and ".join(f"{source.channels} channels at stride {source.stride}" for source in sources)
    require(len(set(sources)) == 1, f"only maps of one shape can be added, not {shapes}")
    return Add(), sources[0]


def concat(sources: Sequence[Shape]) -> Built:
    channels, strides = zip(*sources, strict=True)
    require(len(set(strides)) == 1, f"only maps of one stride can be joined, not {strides}")
    return Concat(), Shape(sum(channels), strides[0])


def _only(sources: Sequence[Shape]) -> Shape:
    require(len(sources) == 1, f"this layer takes one input, not {len(sources)}")
    return sources[0]


OPS: dict[str, Callable[..., Built]] = {op.__name__: op for op in (conv, max_pool, upsample, dropout, add, concat)}


@BACKBONES.register_module()
class LayerGraph(nn.Module):
    """Any network of convolutions, max pooling, upsampling, dropout, sums and joins, given as a list of layers.

    A layer is a dict of an `op`, its arguments, and the positions of its `inputs`: by default the layer before,
    with -1 for the image. The layers at `out_indices` give the maps, in that order.
    """

    def __init__(
        self,
        layers: Sequence[Spec],
        out_indices: Sequence[int],
        norm_cfg: Spec = BATCH_NORM,
        norm_eval: bool = False,
        init_cfg: Spec | None = None,
    ) -> None:
        super().__init__()
        last = len(layers) - 1
        require(out_indices and all(0 <= index <= last for index in out_indices), f"out_indices are from 0 to {last}")
        self.out_indices, self.norm_eval, self.pretrained = out_indices, norm_eval, pretrained_source(init_cfg)
        self.layers = nn.ModuleList()
        self.inputs: list[Sequence[int]] = []
        shapes = {IMAGE: Shape(3, 1)}
        for index, layer in enumerate(layers):
            place, arguments = place_of(layer, f"layers.{index}"), dict(layer)
            op, inputs = _take_wiring(arguments, index, place)
            sources = [shapes[source] for source in inputs]
            module, shapes[index] = call_with(op, arguments, place, sources=sources, norm_cfg=norm_cfg)
            self.layers.append(module)
            self.inputs.append(inputs)
        self.out_channels, self.strides = zip(*(shapes[index] for index in out_indices), strict=True)
        # A map that is enlarged and joined to another may be coarser than any that comes out.
        self.size_divisor = math.lcm(*(shape.stride for shape in shapes.values()))
        self._last_reader = {source: index for index, inputs in enumerate(self.inputs) for source in inputs}
        self.train()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = {IMAGE: x}
        for index, (layer, inputs) in enumerate(zip(self.layers, self.inputs, strict=True)):
            maps[index] = layer(*(maps[source] for source in inputs))
            for source in inputs:
                if self._last_reader[source] == index and source not in self.out_indices:
                    maps.pop(source, None)
        return tuple(maps[index] for index in self.out_indices)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.norm_eval:
            keep_norms_frozen(self)
        return self

    def init_weights(self) -> None:
        load_pretrained(self, self.pretrained)


def _take_wiring(layer: dict[str, Any], index: int, place: str) -> tuple[Callable[..., Built], Sequence[int]]:
    op, inputs = str(layer.pop("op", None)), layer.pop("inputs", [index - 1])
    if op not in OPS:
        raise InputError(f"{place}.op: expected one of {', '.join(OPS)}, got {op!r}.{did_you_mean(op, OPS)}")
    check_kind(inputs, Sequence[int], f"{place}.inputs")
    if not inputs or not all(IMAGE <= source < index for source in inputs):
        raise InputError(f"{place}.inputs: expected positions of earlier layers, or -1 for the image, got {inputs}.")
    return OPS[op], inputs
