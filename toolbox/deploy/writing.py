"""From a model to the ONNX graph of its network."""

import copy
import gc
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from toolbox.deploy.files import describe
from toolbox.deploy.layers import use_stand_ins
from toolbox.engine.checkpoint import Checkpoint
from toolbox.errors import InputError, ToolboxError, one_line
from toolbox.models import Model
from toolbox.models.layers.folding import fold_norms
from toolbox.structures import Batch

OPSET = 18
NOT_FIXED = {"If", "Loop", "NonMaxSuppression", "NonZero", "Scan"}
FEWEST_CELLS = 3
LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less room for the graph


class Graph(nn.Module):
    """From padded uint8 images to the model's `export_outputs`, whose names it gives to `on_names`."""

    def __init__(self, model: Model, on_names: Callable[[Iterable[str]], None], fixed: bool) -> None:
        super().__init__()
        self.model, self.on_names, self.input_names = copy.deepcopy(model), on_names, list(model.export_inputs())
        self.fixed = fixed
        use_stand_ins(self.model)
        fold_norms(self.model)

    def forward(self, images: Tensor, sizes: Tensor | None = None, others: Sequence[Tensor] = ()) -> tuple[Tensor, ...]:
        sizes = torch.tensor([[images.shape[2], images.shape[1]]]) if sizes is None else sizes
        if self.fixed:
            below, right = (-side % self.model.size_divisor for side in images.shape[1:3])
            images = nn.functional.pad(images.float(), (0, 0, 0, right, 0, below))  # TensorRT only casts uint8
        data = self.model.data_preprocessor(Batch(images, sizes, None, torch.zeros(0), []))
        data = {name: value for name, value in data.items() if name != "targets"}
        if self.fixed:
            outputs = self.model.fixed_outputs(data)
        else:
            outputs = self.model.export_outputs(data, **dict(zip(self.input_names, others, strict=True)))
        self.on_names(outputs)
        return tuple(outputs.values())


def to_onnx(model: Model, size: tuple[int, int], checkpoint: Checkpoint, fixed: bool = False) -> Any:
    """`size` is a typical padded width and height. Others work too, unless it is `fixed` or the network fixes one."""
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > LARGEST_FILE:
        raise InputError("The weights take more than 2 GB, which one ONNX file cannot hold.")
    names: dict[str, None] = {}
    graph = Graph(model, lambda outputs: names.update(dict.fromkeys(outputs)), fixed).eval()
    bands, others = len(checkpoint["facts"].get("bands", {}).get("used", ())), model.export_inputs()
    images = torch.zeros(2 - fixed, size[1], size[0], bands or 3, dtype=torch.float32 if bands else torch.uint8)
    sides = {axis: side for axis, side in ((1, "height"), (2, "width")) if side in model.free_sides and not fixed}
    # Knowing that sides are multiples of the stride, and that none is 0 or 1, spares the exporter most of its algebra.
    step, batch = model.size_divisor, Dim("batch", min=2)
    free = {axis: step * Dim(side, min=min(FEWEST_CELLS, images.shape[axis] // step)) for axis, side in sides.items()}
    shapes: tuple[object, ...] = {0: batch, **free}, {0: batch}, [{}] * len(others)
    try:
        with torch.no_grad(), quietly():
            program = torch.onnx.export(
                graph,
                (images,) if fixed else (images, torch.tensor([size, size]), list(others.values())),
                input_names=["images"] if fixed else ["images", "sizes", *others],
                dynamic_shapes=None if fixed else shapes,
                opset_version=OPSET,
                dynamo=True,
                optimize=fixed,  # its rewriting takes seconds, and onnxruntime does the same as it loads
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        if isinstance(cause, ToolboxError):
            raise cause from None
        raise ToolboxError(f"PyTorch cannot export this model: {one_line(cause)[:400]}.") from error
    assert program is not None
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
    from onnxscript import optimizer

    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    ClearMetadataAndDocStringPass()(program.model)  # the exporter's notes hold the paths of source files
    for value, name in zip(program.model.graph.outputs, names, strict=True):
        value.name = name
    NameFixPass()(program.model)  # a value inside the graph may have had one of those names
    if fixed and (barred := sorted(NOT_FIXED & {node.op_type for node in program.model.graph})):
        raise InputError(
            f"--fixed: this model cannot do without {barred[0]}, as with two stages. Leave the option out."
        )
    program.model.metadata_props.update(describe(model, checkpoint, list(names), fixed))
    return program.model_proto


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and prints the graph so far when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    collects = gc.isenabled()
    gc.disable()  # it would go through the exporter's many objects again and again
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)
        if collects:
            gc.enable()
