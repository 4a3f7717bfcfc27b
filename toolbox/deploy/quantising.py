"""A network's convolutions in 8 bits, by onnxruntime's quantiser."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxscript import optimizer

from toolbox.deploy.writing import quietly

Feeds = Sequence[dict[str, np.ndarray]]

# These pass 8 bits on between convolutions. All else, and so the decoding of boxes, stays in float.
_BETWEEN = ("Relu", "Clip", "Add", "MaxPool")
_LOOKS = 4  # batches, for the order of sensitivity


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def optimised(network: onnx.ModelProto) -> onnx.ModelProto:
    """With every norm that can be in its convolution, and stored weights, which the quantiser needs."""
    with quietly():
        return optimizer.optimize(network)


def inner_convolutions(network: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Those with stored weights that another follows. The last ones give scores and distances, and cost little."""
    stored, needed, inner = {each.name for each in network.graph.initializer}, set[str](), []
    for node in reversed(network.graph.node):
        is_needed = not needed.isdisjoint(node.output)
        if node.op_type == "Conv" and is_needed and node.input[1] in stored:
            inner.append(node)
        if node.op_type == "Conv" or (is_needed and node.op_type != "Shape"):
            needed.update(node.input)
    return inner[::-1]


def by_sensitivity(network: onnx.ModelProto, feeds: Feeds) -> list[str]:
    """The inner convolutions, from that whose usual channel is left the fewest steps by its tensor's range."""
    convolutions, probe = inner_convolutions(network), onnx.ModelProto()
    probe.CopyFrom(network)
    names = list(dict.fromkeys(name for node in convolutions for name in (node.input[0], node.output[0])))
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session, coarseness = onnxruntime.InferenceSession(probe.SerializeToString(), options), dict.fromkeys(names, 0.0)
    for feed in feeds[:_LOOKS] if names else ():
        for name, values in zip(names, session.run(names, feed), strict=True):
            spread = np.median(values.swapaxes(0, 1).reshape(values.shape[1], -1).std(1))
            coarseness[name] += float(np.ptp(values) / max(spread, 1e-9))
    return [node.name for node in sorted(convolutions, key=lambda n: -coarseness[n.input[0]] - coarseness[n.output[0]])]


def quantised(network: onnx.ModelProto, feeds: Feeds, convolutions: Sequence[str]) -> onnx.ModelProto:
    chosen, in_8_bits = [], set[str]()
    constants = {each.name for each in network.graph.initializer}
    for node in network.graph.node:
        sources = set(node.input) - constants - {""}
        if node.name in convolutions or (node.op_type in _BETWEEN and sources and sources <= in_8_bits):
            chosen.append(node.name)
            in_8_bits.update(node.output)
    with TemporaryDirectory() as folder, quietly():
        before, after = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(network, before)
        quantization.quantize_static(
            *(before, after, _Reader(feeds)),
            op_types_to_quantize=["Conv", *_BETWEEN],
            nodes_to_quantize=chosen,
            per_channel=True,
            reduce_range=True,  # without VNNI, AVX2 sums products of full bytes in 16 bits, which overflow
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        result = onnx.load(after)
    for field, own in (("opset_import", network.opset_import), ("metadata_props", network.metadata_props)):
        result.ClearField(field)
        getattr(result, field).extend(own)
    return result
