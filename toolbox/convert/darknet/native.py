"""Recognises YOLOv3 and YOLOv3-tiny, so that their weights get our own parts' names and fit the shipped configs."""

from typing import Any

from toolbox.convert.darknet.graph import Graph
from toolbox.models.backbones.darknet import RESIDUAL_BLOCKS


def parts_for(graph: Graph) -> tuple[dict[str, Any], list[str]]:
    """The `backbone`, `neck` and `head` that compute `graph`, and the module of each convolution in the file."""
    for known, parts in (_yolov3(), _yolov3_tiny()):
        if (known.layers, known.outputs) == (graph.layers, graph.outputs):
            return parts, known.convs
    backbone = {"type": "LayerGraph", "layers": graph.layers, "out_indices": graph.outputs}
    return {"backbone": backbone, "head": {"bridge": False}}, graph.convs


def _yolov3() -> tuple[Graph, dict[str, Any]]:
    graph, maps = Graph(), []
    graph.conv(32, 3, "backbone.conv1")
    for stage, blocks in enumerate(RESIDUAL_BLOCKS, 1):
        name, width = f"backbone.conv_res_block{stage}", 32 * 2**stage
        graph.conv(width, 3, f"{name}.conv", stride=2)
        for block in range(blocks):
            shortcut = graph.tip
            graph.conv(width // 2, 1, f"{name}.res{block}.conv1")
            graph.add("add", [graph.conv(width, 3, f"{name}.res{block}.conv2"), shortcut])
        maps.append(graph.tip)
    for level, width in enumerate((512, 256, 128)):
        if level:
            _join(graph, level, width, maps[-1 - level])
        for number, shape in enumerate([(width, 1), *[(2 * width, 3), (width, 1)] * 2], 1):
            graph.conv(*shape, f"neck.detect{level + 1}.conv{number}")
        _predict(graph, level, 2 * width)
    return graph, {"backbone": {"type": "Darknet", "norm_eval": False}, "neck": {"type": "YOLOV3Neck"}, "head": {}}


def _yolov3_tiny() -> tuple[Graph, dict[str, Any]]:
    graph = Graph()
    maps = [graph.conv(16, 3, "backbone.conv1")]
    for stage, stride in enumerate((2, 2, 2, 2, 2, 1), 1):
        graph.add("max_pool", kernel_size=2, stride=stride)
        maps.append(graph.conv(16 * 2**stage, 3, f"backbone.stage{stage}.conv"))
    graph.conv(256, 1, "neck.detect1")
    _predict(graph, 0, 512)
    _join(graph, 1, 128, maps[4])
    _predict(graph, 1, 256)
    return graph, {
        "backbone": {"type": "DarknetTiny", "norm_eval": False},
        "neck": {"type": "YOLOV3TinyNeck", "out_channels": (256, 128)},
        "head": {"out_channels": (512, 256)},
    }


def _join(graph: Graph, level: int, width: int, finer: int) -> None:
    graph.conv(width, 1, f"neck.conv{level}")
    graph.add("concat", [graph.add("upsample", factor=2), finer])


def _predict(graph: Graph, level: int, width: int) -> None:
    """A level's branch in the head, after which the neck goes on from where it left off."""
    fork = graph.tip
    graph.conv(width, 3, f"head.convs_bridge.{level}")
    graph.predict()
    graph.tip = fork
