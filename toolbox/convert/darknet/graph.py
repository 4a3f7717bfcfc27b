"""From a .cfg's layers to those of a `LayerGraph`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from toolbox.arguments import Section
from toolbox.convert.darknet.cfg import Block

ACTIVATIONS = {"leaky": "leaky_relu", "relu": "relu", "linear": None}
CONV_DEFAULTS = {"stride": 1, "groups": 1, "norm": True, "activation": "leaky_relu"}


@dataclass
class Graph:
    """The layers that feed the head, and the module that each convolution of the .weights file goes to, in order."""

    layers: list[Section] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    convs: list[str] = field(default_factory=list)
    tip: int = -1  # what the next layer reads, unless it says otherwise

    def add(self, op: str, inputs: Sequence[int] = (), **arguments: Any) -> int:
        inputs = list(inputs or [self.tip])
        wiring = {} if inputs == [len(self.layers) - 1] else {"inputs": inputs}
        self.layers.append(Section(op=op, **wiring, **arguments))
        self.tip = len(self.layers) - 1
        return self.tip

    def conv(self, channels: int, kernel_size: int, module: str = "", **options: Any) -> int:
        self.convs.append(module or f"backbone.layers.{len(self.layers)}")
        unusual = {key: value for key, value in options.items() if value != CONV_DEFAULTS[key]}
        return self.add("conv", channels=channels, kernel_size=kernel_size, **unusual)

    def predict(self) -> None:
        self.convs.append(f"head.convs_pred.{len(self.outputs)}")
        self.outputs.append(self.tip)


def translate(blocks: Sequence[Block]) -> Graph:
    """Each [yolo] layer and the convolution before it are left to the head. Layers keep their line for errors."""
    graph = Graph()
    positions: list[int | None] = []  # of each block's output in the graph; None for those that are the head's
    for index, block in enumerate(blocks):
        before = len(graph.layers)
        if block.kind != "route" and index and blocks[index - 1].kind == "yolo":
            raise block.error("this layer reads a [yolo] layer, which is not supported. Put a [route] before it.")
        if block.kind == "yolo":
            _check_predictor(blocks[index - 1] if index > 1 else block)
            graph.predict()
        in_head = any(near.kind == "yolo" for near in blocks[index : index + 2])
        if not in_head:
            _add_layer(graph, block, positions)
        positions.append(None if in_head else graph.tip)
        for layer in graph.layers[before:]:
            layer.place = block.place()
    if blocks[-1].kind != "yolo":
        raise blocks[-1].error("this layer comes after the last [yolo], so nothing uses it. Remove it.")
    return graph


def _add_layer(graph: Graph, block: Block, positions: Sequence[int | None]) -> None:
    match block.kind:
        case "convolutional":
            options = _conv_options(block)
            graph.conv(block.count("filters"), block.count("size"), **options)
        case "maxpool":
            stride = block.count("stride", 1)
            graph.add("max_pool", kernel_size=block.count("size", stride), stride=stride)
        case "upsample":
            graph.add("upsample", factor=block.count("stride", 2))
        case "dropout":
            graph.add("dropout", probability=block.number("probability", 0, 1, default=0.5))
        case "shortcut":
            block.choice("activation", ["linear"], "linear")
            graph.add("add", [graph.tip, *_sources(block, "from", positions)])
        case "route":
            sources = _sources(block, "layers", positions)
            graph.tip = graph.add("concat", sources) if len(sources) > 1 else sources[0]


def _conv_options(block: Block) -> dict[str, Any]:
    if block.choice("pad", ["0", "1"], "0") == "0" and block.count("size") > 1:
        raise block.error("a convolution larger than 1x1 without pad=1 is not supported.", "pad")
    return {
        "stride": block.count("stride", 1),
        "groups": block.count("groups", 1),
        "norm": block.choice("batch_normalize", ["0", "1"], "0") == "1",
        "activation": ACTIVATIONS[block.choice("activation", list(ACTIVATIONS))],
    }


def _check_predictor(block: Block) -> None:
    plain = {"stride": 1, "groups": 1, "norm": False, "activation": None}
    if block.kind != "convolutional" or block.count("size") != 1 or _conv_options(block) != plain:
        raise block.error(
            "[yolo] is supported only after a network that ends in a [convolutional] with size=1, stride=1,"
            " activation=linear, no groups and no batch_normalize."
        )


def _sources(block: Block, key: str, positions: Sequence[int | None]) -> list[int]:
    sources = []
    for number in block.integers(key):
        if not -len(positions) <= number < len(positions):
            raise block.error(f"{key} names layer {number}, but {len(positions)} layers come before this one.", key)
        if (position := positions[number]) is None:
            raise block.error(f"{key} names {number}, a [yolo] layer or its convolution, which is not supported.", key)
        sources.append(position)
    return sources
