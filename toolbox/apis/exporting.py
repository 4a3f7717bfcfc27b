"""`tbx export`."""

import torch

from toolbox import storage
from toolbox.apis.pretrained import read_any_checkpoint
from toolbox.apis.restoring import restore_model, stored_config
from toolbox.arguments import Spec
from toolbox.convert.onnx.agreement import disagreement, probe_images
from toolbox.convert.onnx.files import describe, is_onnx, parse_exported
from toolbox.convert.onnx.runtime import ExportedModel
from toolbox.convert.onnx.writing import to_onnx
from toolbox.data.collate import padded_size
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.engine.recipe import Recipe
from toolbox.errors import InputError, ToolboxError
from toolbox.inference import Inference
from toolbox.models import Model
from toolbox.storage import Location

PROBE_SIZES = [(640, 400), (640, 400), (300, 520)]  # a batch, and a lone image of another shape
CPU = torch.device("cpu")


def export(checkpoint: Location, out: Location, cfg_options: Spec | None = None) -> None:
    """Write `out` only if onnxruntime gives with it what PyTorch gives with the checkpoint."""
    if is_onnx(checkpoint) or not is_onnx(out):
        raise InputError(f"{checkpoint} {out}: name a checkpoint, then a file that ends in .onnx.")
    content = read_any_checkpoint(checkpoint)
    content["config"] = stored_config(content, cfg_options)
    recipe = Recipe(content["config"])
    model = restore_model(recipe, content, content["facts"], str(checkpoint), CPU)
    pipeline = Pipeline(recipe.config["val_dataloader"]["dataset"]["pipeline"])
    size = padded_size([pipeline.output_size(PROBE_SIZES[0], Draw(0))], model.size_divisor)
    exported = to_onnx(model, size, describe(model, content))
    _check(model, ExportedModel(parse_exported(exported, str(out)), str(out), CPU), pipeline, str(checkpoint))
    storage.write_file(out, exported)


def _check(model: Model, exported: Model, pipeline: Pipeline, source: str) -> None:
    if model.task == "detection":  # the images hold no objects, and finding nothing twice would prove nothing
        model.select.score_thr = exported.select.score_thr = 0.0
    images = probe_images(PROBE_SIZES)
    for expected, found in zip(*(Inference(each, pipeline, 2)(images) for each in (model, exported)), strict=True):
        if problem := disagreement(expected, found):
            raise ToolboxError(
                f"{source}: its export disagrees with PyTorch ({problem}), so nothing was written."
                " Look for a part whose `forward` takes a size or a value as a Python number."
            )
