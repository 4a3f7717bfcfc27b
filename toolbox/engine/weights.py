"""Puts stored weights into a model: all of them, or those that fit."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from toolbox.data.spelling import spelt_as
from toolbox.errors import InputError, first_few
from toolbox.models import Model
from toolbox.models.stored import suit_coders, suit_normalisation, suit_queries

logger = logging.getLogger(__name__)


def misfits(weights: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> tuple[list[str], list[str], list[str]]:
    """The names that only a model's `own` tensors have, those that only `weights` have, and those of another shape."""
    return (
        [name for name in own if name not in weights],
        [name for name in weights if name not in own],
        [name for name in own if name in weights and getattr(weights[name], "shape", None) != own[name].shape],
    )


def load_all(model: Model, weights: Mapping[str, Tensor], source: str) -> None:
    suit_coders(model, weights)
    weights = suit_queries(model, suit_normalisation(model, weights), exactly=True)
    missing, extra, reshaped = misfits(weights, model.state_dict())
    problems = {"missing": missing, "not in the model": extra, "of another shape": reshaped}
    if any(problems.values()):
        details = "; ".join(f"{kind}: {first_few(names, 3)}" for kind, names in problems.items() if names)
        raise InputError(
            f"{source}: its weights do not fit the config's model ({details})."
            " Use the config that it was trained with, or start a new run from it with --load-from."
        )
    model.load_state_dict(weights)


def load_fitting(model: Model, classes: Sequence[str], content: Any, source: str) -> None:
    """`--load-from`: take the weights that fit, match class outputs by name, and log the rest."""
    weights = content.get("state_dict", content) if isinstance(content, dict) else None
    if not (isinstance(weights, dict) and weights and all(isinstance(v, Tensor) for v in weights.values())):
        raise InputError(f"{source}: it holds no weights. --load-from takes a checkpoint or a state dict.")
    old_classes = spelt_as(content.get("facts", {}).get("classes", classes), classes, source, merge=False)

    weights, own = suit_queries(model, suit_normalisation(model, weights), exactly=False), model.state_dict()
    weights = model.first_layers.suited(weights) if model.first_layers else weights
    if list(old_classes) != list(classes):
        weights = weights | {
            name: _by_class_name(weights[name], old_classes, own[name], classes, model.rows_before_classes)
            for name in model.per_class_weights()
            if name in weights
        }
        new = [name for name in classes if name not in old_classes]
        kept = len(classes) - len(new)
        logger.info("%s: %d classes keep their weights; new classes: %s", source, kept, first_few(new, 10) or "none")

    fitting = {name: value for name, value in weights.items() if name in own and value.shape == own[name].shape}
    if not any(value.ndim for value in fitting.values()):
        raise InputError(f"{source}: none of its weights fit this model. Name one of the same architecture.")
    skipped, fresh = ([name for name in names if name not in fitting] for names in (weights, own))
    if any(name.startswith("backbone.") for name in fresh):
        model.init_weights()
    model.load_state_dict(fitting, strict=False)
    logger.info("Loaded %d of the model's %d tensors from %s", len(fitting), len(own), source)
    if skipped:
        logger.warning("Skipped %d tensors that do not fit: %s", len(skipped), first_few(skipped, 8))
    if fresh:
        logger.warning("%d tensors start afresh: %s", len(fresh), first_few(fresh, 8))


def _by_class_name(
    old: Tensor, old_classes: Sequence[str], fresh: Tensor, classes: Sequence[str], shared: int
) -> Tensor:
    """`fresh` with the rows of `old` that both have. Rows are anchor by anchor: `shared` ones, then the classes."""
    anchors = len(fresh) // (shared + len(classes))
    if old.shape != (anchors * (shared + len(old_classes)), *fresh.shape[1:]):
        return old[:0]  # it differs in more than its classes, so it must not pass for fitting
    rows, old_rows = fresh.cpu().clone().unflatten(0, (anchors, -1)), old.unflatten(0, (anchors, -1))
    rows[:, :shared] = old_rows[:, :shared]
    for index, name in enumerate(classes):
        if name in old_classes:
            rows[:, shared + index] = old_rows[:, shared + list(old_classes).index(name)]
    return rows.flatten(0, 1)
