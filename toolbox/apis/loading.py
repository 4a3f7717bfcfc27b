"""`toolbox.load`: from a checkpoint or an exported file to something that predicts."""

import shlex
from typing import Any

import torch

from toolbox.apis.pretrained import read_any_checkpoint
from toolbox.arguments import Spec, call_with, with_places
from toolbox.config import apply_overrides
from toolbox.config.keys import DEFAULTS
from toolbox.data.facts import Facts
from toolbox.data.loading.loader import val_batch_size
from toolbox.data.transforms import Pipeline
from toolbox.deploy.files import is_onnx, read_exported
from toolbox.deploy.runtime import OnnxBackend
from toolbox.engine.checkpoint import Checkpoint, is_imported
from toolbox.engine.hardware import Environment, choose_device
from toolbox.engine.provenance import naming_missing_plugins, warn_of_stand_ins
from toolbox.engine.weights import load_all
from toolbox.errors import InputError
from toolbox.inference.images import Backend, Inference
from toolbox.inference.predictor import Loaded, Predictor
from toolbox.models import Model
from toolbox.models.base import build_model
from toolbox.registry import ASSIGNERS, LOSSES, UnknownTypeError
from toolbox.storage import Location
from toolbox.tasks import task_named


def load(
    checkpoint: Location,
    device: str | None = None,
    *,
    then: Location | Predictor | None = None,
    margin: float = 0.0,
    cfg_options: Spec | None = None,
) -> Predictor:
    """A predictor from a checkpoint or an exported file alone. No code in the file runs.

    `checkpoint` may also be a name from `tbx list pretrained`, or a checkpoint of MMDetection or MMRotate.

    `then` is a recogniser or classifier, loaded or as a checkpoint, for each box that a detector finds. It sees
    the box with `margin` times its shorter side added all round. `cfg_options` are for `checkpoint` alone.
    """
    if not 0 <= margin <= 1 or (margin and then is None):
        raise InputError(f"--margin: expected a number from 0 to 1, together with --then, got {margin}.")
    content = read_model(checkpoint)
    config, facts, source = stored_config(content, cfg_options), content["facts"], str(checkpoint)
    backend = restore_backend(content, config, facts, source, choose_device(device), only_predicts=True)
    with naming_missing_plugins(content, source):
        pipeline = Pipeline(config["val_dataloader"]["dataset"].get("pipeline", ()))
    task, inference = task_named(backend.task), Inference(backend, pipeline, val_batch_size(config))
    predictor = task.predictor(Loaded(inference, facts, config, source, task.model_noun, task.result))
    if then is not None:
        predictor.follow_with(lambda: then if isinstance(then, Predictor) else load(then, device), margin)
    return predictor


def read_model(location: Location) -> Checkpoint:
    """A checkpoint, or the same sections from an exported file, which has its graph in place of weights."""
    return read_exported(location) if is_onnx(location) else read_any_checkpoint(location)


def stored_config(checkpoint: Checkpoint, overrides: Spec | None = None) -> dict[str, Any]:
    """The checkpoint's config. Its `custom_imports` are not imported: a checkpoint runs no code."""
    config = DEFAULTS | checkpoint["config"]
    config["model"] = _without_unknown_training_parts(config["model"])
    return with_places(apply_overrides(config, overrides or {}))


def _without_unknown_training_parts(spec: Any) -> Any:
    """A model trained with someone's own loss or assigner can predict where that is not installed."""
    if not isinstance(spec, dict):
        return spec

    def unknown(key: str, value: Any) -> bool:
        registry = ASSIGNERS if key == "assigner" else LOSSES if str(key).startswith("loss_") else None
        return registry is not None and isinstance(value, dict) and registry.get(value.get("type", "")) is None

    return {key: _without_unknown_training_parts(value) for key, value in spec.items() if not unknown(key, value)}


def restore_backend(
    checkpoint: Checkpoint, config: Spec, facts: Facts, source: str, device: torch.device, only_predicts: bool = False
) -> Backend:
    """`only_predicts` allows a faster layout, whose rounding is not that of the run's validation."""
    if "graph" not in checkpoint:
        environment = call_with(Environment, config["env_cfg"], "env_cfg")
        return environment.place(restore_model(checkpoint, config, facts, source), device, only_predicts).eval()
    if config["model"] != stored_config(checkpoint)["model"]:
        raise InputError(f"{source}: its model is fixed. Give these settings to `tbx export`.")
    return OnnxBackend(checkpoint, facts, source, device)


def restore_model(checkpoint: Checkpoint, config: Spec, facts: Facts, source: str) -> Model:
    try:
        # Building draws first weights, which must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]), naming_missing_plugins(checkpoint, source):
            model = build_model(config["model"], facts)
    except UnknownTypeError as error:
        imports = (config["custom_imports"] or {}).get("imports", [])
        names = shlex.join([imports] if isinstance(imports, str) else map(str, imports))
        advice = f"If you trust its custom_imports, add `--import {names}`." if names else "Is a plugin missing?"
        raise InputError(f"{source}: {error} {advice}") from error
    warn_of_stand_ins(checkpoint, config["model"], source)
    own = model.state_dict()  # a loss that was left out may have had tensors, such as class weights
    load_all(model, {k: v for k, v in checkpoint["state_dict"].items() if k in own or ".loss_" not in k}, source)
    model.is_imported = is_imported(checkpoint)
    return model.eval()
