"""`tbx export`."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch

from toolbox import storage
from toolbox.apis.loading import restore_model, stored_config
from toolbox.apis.pretrained import read_any_checkpoint
from toolbox.arguments import Spec
from toolbox.config import apply_overrides
from toolbox.data.facts import scale_in
from toolbox.data.io.bands import Bands
from toolbox.data.loading.collate import padded_size
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pad, Pipeline, ShiftBoxes
from toolbox.data.transforms.resize import Scaling
from toolbox.deploy import require_packages
from toolbox.deploy.files import is_onnx, parse_exported, read_exported
from toolbox.deploy.runtime import OnnxBackend
from toolbox.deploy.writing import Graph, to_onnx
from toolbox.engine.checkpoint import Checkpoint
from toolbox.engine.hardware import Environment
from toolbox.errors import InputError, ToolboxError
from toolbox.inference.images import Inference
from toolbox.inference.predictor import Loaded
from toolbox.models import Model
from toolbox.storage import Location
from toolbox.tasks import task_named

logger = logging.getLogger(__name__)

PROBE_SIZES = [(640, 400), (640, 400), (300, 520)]  # a batch, and a lone image of another shape
CPU = torch.device("cpu")


def export(
    checkpoint: Location,
    out: Location,
    cfg_options: Spec | None = None,
    fixed: tuple[int, int] | None = None,
    shrink: Callable[[Any, Callable[[Any], bytes], Checkpoint], bytes] | None = None,
) -> None:
    """Write `out` only if onnxruntime gives with it what PyTorch gives with the checkpoint.

    `shrink` gets the checked network, what makes a file of one, and the checkpoint, and gives the file to write.
    """
    if is_onnx(checkpoint) or not is_onnx(out):
        raise InputError(f"{checkpoint} {out}: name a checkpoint, then a file that ends in .onnx.")
    require_packages("onnx", "onnxscript", "onnxruntime")
    output = storage.Outputs.single(out, "export", "OUT.onnx", lambda file: bool(read_exported(file)))
    content = read_any_checkpoint(checkpoint)
    content["config"] = stored_config(content, cfg_options)
    if fixed:
        steps = in_frame(content["config"]["val_dataloader"]["dataset"].get("pipeline", ()), fixed)
        content["config"] = apply_overrides(content["config"], {"val_dataloader.dataset.pipeline": steps})
    config, facts, source = content["config"], content["facts"], str(checkpoint)
    model = Environment().place(restore_model(content, config, facts, source), CPU).eval()
    pipeline = Pipeline(config["val_dataloader"]["dataset"].get("pipeline", ()))
    size = padded_size([pipeline.output_size(PROBE_SIZES[0], Draw(0))], model.size_divisor)
    logger.info("Tracing the model, which takes from 10 seconds to a minute or two.")
    network = to_onnx(model, fixed or size, content, bool(fixed))
    finish = _finisher(model, pipeline, content, None if fixed else [each.name for each in network.graph.output])
    logger.info("Checking the graph against PyTorch.")
    exported = finish(network)
    backend = OnnxBackend(parse_exported(exported, str(out)), facts, str(out), CPU)
    if problem := _fixed_difference(model, backend, fixed) if fixed else _difference(model, backend, pipeline):
        raise ToolboxError(
            f"{source}: its export disagrees with PyTorch ({problem}), so nothing was written."
            " Look for a part whose `forward` takes a size or a value as a Python number."
        )
    output.write(shrink(network, finish, content) if shrink else exported)


def in_frame(specs: Sequence[Spec], size: tuple[int, int]) -> list[Spec]:
    """The pipeline, with one step to this `size` in place of those that resize and pad. It stretches if they did."""
    steps = list(zip(specs, Pipeline(specs).steps, strict=True))
    frame: Spec = {"type": "Letterbox", "scales": [size], "pad_val": 114}
    for _, step in steps:
        if isinstance(step, Scaling) and not step.keep_ratio:
            frame = {"type": "Resize", "scale": size, "keep_ratio": False, "interpolation": step.interpolation}
    before = [spec for spec, step in steps if not isinstance(step, Scaling | Pad | ShiftBoxes)]
    return [*before, frame, *(spec for spec, step in steps if isinstance(step, ShiftBoxes))]


def _finisher(
    model: Model, pipeline: Pipeline, content: Checkpoint, outputs: list[str] | None
) -> Callable[[Any], bytes]:
    """What puts the front on a network that has these `outputs`, or is fixed."""
    from toolbox.deploy.front import can_follow, with_front

    config, facts, task = content["config"], content["facts"], task_named(model.task)
    steps = pipeline.steps if outputs and model.frames(outputs) and can_follow(pipeline.steps) else None
    if outputs and steps is None:
        logger.info("The graph cannot resize for this model, so it needs `sizes`, and images after the pipeline.")
    zoom, bands = 0.0, scale if isinstance(scale := scale_in(facts), Bands) else None
    if tiling := config["val_cfg"].get("tile") or facts.get("tiling"):  # whole, at the scale of its tiles
        zoom = tiling.get("scales", [1])[0] * pipeline.matrix((tiling["size"],) * 2, Draw(0))[0, 0]
    threshold = task.predictor(Loaded(Inference(model, pipeline, 1), facts, config, "", "", task.result)).score_thr
    pad_to = model.size_divisor if outputs else 1
    defaults = {} if threshold is None else {"score_thr": threshold * (1 - 1e-6)}  # a score that equals it stays
    return lambda network: with_front(network, steps, zoom, pad_to, bands, defaults).SerializeToString()


def _difference(model: Model, backend: OnnxBackend, pipeline: Pipeline) -> str | None:
    task, sides = task_named(model.task), (Inference(model, pipeline, 2), Inference(backend, pipeline, 2))
    pairs = task.answer_pairs(*sides, probe_images(PROBE_SIZES, _bands(backend)))
    return next(filter(None, (task.difference(*pair) for pair in pairs)), None)


def _fixed_difference(model: Model, backend: OnnxBackend, size: tuple[int, int]) -> str | None:
    image = probe_images([size], _bands(backend))[0][None]
    with torch.no_grad():
        expected = Graph(model, lambda _: None, fixed=True).eval()(torch.from_numpy(image))
    found = backend.session.run(None, {"images": image})
    for ours, theirs, output in zip(expected, found, backend.session.get_outputs(), strict=True):
        # Rounding reorders rows of nearly equal score.
        if np.isclose(np.sort(ours.numpy(), None), np.sort(theirs, None), 1e-2, 1e-3).mean() < 0.9:
            return f"its {output.name} differ"
    return None


def _bands(backend: OnnxBackend) -> int | None:
    return len(backend.facts["bands"]["used"]) if "bands" in backend.facts else None


def probe_images(sizes: Sequence[tuple[int, int]], bands: int | None = None) -> list[np.ndarray]:
    """Blotches of every size, in RGB or in so many `bands`. A flat area would give many boxes the very same score."""
    rng = np.random.default_rng(0)

    def layer(size: tuple[int, int], cells: int) -> np.ndarray:
        noise = np.moveaxis(rng.normal(0, 40, (cells, cells, bands or 3)), 2, 0)
        return np.dstack([cv2.resize(plane, size, interpolation=cv2.INTER_CUBIC) for plane in noise])

    images = ((128 + layer(size, 4) + layer(size, 16) + layer(size, 64)).clip(0, 255) for size in sizes)
    return [image.astype(np.float32 if bands else np.uint8) for image in images]
