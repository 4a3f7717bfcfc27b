"""What comes before the network in an exported file, so that it takes an image as it is.

The network's graph takes `images` after the pipeline, padded to its stride, with their `sizes`. A detector's also
takes a `frame`: the scale and the offset, each in x and y, that the pipeline applied, and the first size.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, helper, numpy_helper

from toolbox.data.io.bands import Bands
from toolbox.data.transforms import Letterbox, Pad, RandomChoiceResize, Resize, ShiftBoxes, Transform
from toolbox.data.transforms.resize import Scaling
from toolbox.deploy.nodes import Nodes

BANDS, FRONT = "bands", "front"  # how the names of the nodes begin


class _Image(NamedTuple):
    """Names of values. All but the first are x and y in float64."""

    pixels: str
    size: str
    scale: str
    offset: str


def can_follow(steps: Sequence[Transform]) -> bool:
    known = (Resize, RandomChoiceResize, Letterbox, Pad, ShiftBoxes)
    return all(type(step) in known and len(getattr(step, "scales", [0])) == 1 for step in steps)


def with_front(
    network: ModelProto,
    steps: Sequence[Transform] | None,
    zoom: float,
    pad_to: int,
    bands: Bands | None,
    defaults: Mapping[str, float],
) -> ModelProto:
    """With `steps`, images that come without `sizes` go through those, at a scale of `zoom` or more."""
    model = ModelProto()
    model.CopyFrom(network)
    graph, inputs = model.graph, {each.name: each for each in network.graph.input}
    scaling, front = Nodes(BANDS), Nodes(FRONT)
    given = {"images": _scaled(scaling, "images", bands) if bands else "images"}
    given["frame"] = front.Identity(np.zeros(6, np.float32))
    if steps is not None:
        images, as_given = given["images"], [given["images"], "sizes", given["frame"]]
        has_sizes = front.Greater(front.ReduceMax("sizes", keepdims=0), 0)
        made = front.either(has_sizes, lambda _: as_given, lambda op: _prepared(op, images, steps, zoom, bands is None))
        given = dict(zip(("images", "sizes", "frame"), made, strict=True))
        graph.initializer.append(numpy_helper.from_array(np.zeros((1, 2), np.int64), "sizes"))
    graph.initializer.extend(
        numpy_helper.from_array(np.array(v, np.float32), n) for n, v in defaults.items() if n in inputs
    )
    if pad_to > 1:
        sides = front.Shape(given["images"], start=1, end=3)
        ends = front.Concat([0, 0], front.Mod(front.Neg(sides), pad_to), axis=0)
        given["images"] = front.Pad(given["images"], ends, "", [1, 2])
    _rename(graph, given)
    nodes = [*scaling.added, *front.added, *graph.node]
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    graph.input.extend(each for name, each in inputs.items() if name != "frame")
    images_type = graph.input[0].type.tensor_type
    for side, name in zip(images_type.shape.dim[1:3], ("image_height", "image_width"), strict=True):
        if steps is not None or side.dim_param:  # they are no longer those that the network was traced with
            side.dim_param = name
    if steps is not None:
        graph.input[1].type.tensor_type.shape.dim[0].dim_param = "sized"
    if bands:
        images_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(bands.dtype))
        images_type.shape.dim[3].dim_value = bands.count
    return model


def without_band_scaling(model: ModelProto) -> ModelProto:
    """For pixels that have been scaled already, which the data's own type could not hold."""
    graph = model.graph
    own = [node for node in graph.node if node.name.startswith(f"{BANDS}/")]
    _rename(graph, {node.output[0]: "images" for node in own[-1:]})
    del graph.node[: len(own)]
    graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(np.float32))
    graph.input[0].type.tensor_type.shape.dim[3].dim_param = "bands"
    return model


def _rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)


def _scaled(op: Nodes, images: str, bands: Bands) -> str:
    """As `Bands.scaled`."""
    exact = np.result_type(bands.dtype, np.float32)
    (low, high), (least, most) = (np.array(each, exact).T for each in (bands.levels, bands.limits))
    values = op.cast(op.Gather(images, np.subtract(bands.used, 1), axis=3), exact)
    lacking = op.Not(op.Equal(values, values))
    if bands.nodata is not None and bands.dtype != "uint8":
        lacking = op.Or(lacking, op.Equal(values, np.array(bands.nodata, exact)))
    scaled = op.Mul(op.Sub(op.Min(op.Max(values, least), most), low), 255 / (high - low))
    return op.Where(lacking, np.float32(0), op.cast(scaled, np.float32))


def _prepared(op: Nodes, images: str, steps: Sequence[Transform], zoom: float, in_8_bits: bool) -> list[str]:
    first = op.cast(op.Gather(op.Shape(images), [2, 1]), float)
    image = _Image(images, first, op.Identity(np.ones(2)), op.Identity(np.zeros(2)))
    if zoom not in (0, 1) and not any(isinstance(step, Scaling) for step in steps):
        image = _resized(op, image, _whole(op, op.Mul(first, zoom), 0.5), "area", in_8_bits)
    for step in steps:
        if isinstance(step, Scaling):
            image = _resized(op, image, _fitted(op, step, image.size, zoom), step.interpolation, in_8_bits)
        if isinstance(step, Letterbox):
            frame = op.Max(np.array(step.scales[0], float), image.size)
            before = op.cast(op.cast(op.Div(op.Sub(frame, image.size), 2.0), np.int64), float)
            image = _padded(op, image, before, frame, step.pad_val)
        elif isinstance(step, Pad):
            steps_in = op.Div(op.Max(image.size, np.array(step.size, float)), float(step.size_divisor))
            frame = op.Mul(_whole(op, steps_in, 1 - 1e-9), float(step.size_divisor))
            image = _padded(op, image, op.Identity(np.zeros(2)), frame, step.pad_val)
        elif isinstance(step, ShiftBoxes):
            image = image._replace(offset=op.Add(image.offset, np.array(step.offset, float)))
    sizes = op.Expand(op.cast(image.size, np.int64), op.Concat(op.Shape(images, end=1), [2], axis=0))
    return [image.pixels, sizes, op.cast(op.Concat(image.scale, image.offset, first, axis=0), np.float32)]


def _whole(op: Nodes, values: str, up: float | str) -> str:
    return op.Max(op.cast(op.cast(op.Add(values, up), np.int64), float), 1.0)


def _fitted(op: Nodes, step: Scaling, size: str, zoom: float) -> str:
    """As the step's `geometry`."""
    scale = np.array(step.scales[0], float)
    if not step.keep_ratio:
        return op.Identity(scale)
    long, short = op.ReduceMax(size), op.ReduceMin(size)
    if isinstance(step, Letterbox):
        factor = op.ReduceMin(op.Div(scale, size))
    else:
        factor = op.Min(op.Div(scale.max(), long), op.Div(scale.min(), short))
    up = op.Where(op.Less(size, long), 0.5, 1e-6) if step.round_down else 0.5
    return _whole(op, op.Mul(size, op.Max(factor, float(zoom))), up)


def _resized(op: Nodes, image: _Image, size: str, way: str, in_8_bits: bool) -> _Image:
    ratios, sides = op.Div(size, image.size), op.Gather(op.cast(size, np.int64), [1, 0])

    smoothing = {"antialias": 1, "exclude_outside": 1} if way == "antialias" else {}

    def smooth(op: Nodes) -> list[str]:
        planes = op.cast(op.Transpose(image.pixels, perm=[0, 3, 1, 2]), np.float32)
        shape = op.Concat(op.Shape(planes, end=2), sides, axis=0)
        planes = op.Resize(planes, "", "", shape, mode="linear", **smoothing)
        return [op.Transpose(planes, perm=[0, 2, 3, 1])]

    def averaged(op: Nodes) -> list[str]:
        rows = _averaged_rows(op, image.pixels, op.Gather(image.size, 1), op.Gather(size, 1))
        return [_averaged_rows(op, rows, op.Gather(image.size, 0), op.Gather(size, 0))]

    def changed(op: Nodes) -> list[str]:
        below = {"auto": 0.5, "area": 1.0}.get(way, 0.0)
        (pixels,) = op.either(op.Less(op.ReduceMin(ratios, keepdims=0), below), averaged, smooth)
        return [op.cast(op.Add(pixels, np.float32(0.5)), np.uint8) if in_8_bits else pixels]

    differs = op.Greater(op.ReduceMax(op.Abs(op.Sub(size, image.size)), keepdims=0), 0.0)
    (pixels,) = op.either(differs, changed, lambda _: [image.pixels])
    return _Image(pixels, size, op.Mul(image.scale, ratios), op.Mul(image.offset, ratios))


def _averaged_rows(op: Nodes, pixels: str, old: str, new: str) -> str:
    """OpenCV's INTER_AREA, which ONNX lacks, along the rows of [B, H, W, C]. The result is [B, W, new, C]."""
    step = op.Div(old, new)
    starts = op.Unsqueeze(op.Mul(op.Range(0.0, new, 1.0), step), [1])
    rows = op.Add(op.cast(op.cast(starts, np.int64), float), op.Range(0.0, op.Add(step, 1.0), 1.0))
    shares = op.Sub(op.Min(op.Add(starts, step), op.Add(rows, 1.0)), op.Max(starts, rows))
    weights = op.Unsqueeze(op.cast(op.Div(op.Max(shares, 0.0), step), np.float32), [1])
    taps = op.Gather(pixels, op.cast(op.Min(rows, op.Sub(old, 1.0)), np.int64), axis=1)
    means = op.MatMul(weights, op.cast(op.Reshape(taps, [0, 0, 0, -1]), np.float32))
    return op.Transpose(op.Reshape(means, op.Concat([0, 0], op.Shape(pixels, start=2), axis=0)), perm=[0, 2, 1, 3])


def _padded(op: Nodes, image: _Image, before: str, frame: str, value: int) -> _Image:
    ends = op.Concat(before, op.Sub(op.Sub(frame, image.size), before), axis=0)
    pixels = op.Pad(image.pixels, op.cast(ends, np.int64), op.CastLike(value, image.pixels), [2, 1])
    return _Image(pixels, frame, image.scale, op.Add(image.offset, before))
