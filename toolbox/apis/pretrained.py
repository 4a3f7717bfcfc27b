"""Checkpoints from MMDetection, MMRotate and the Hugging Face hub, wherever one of ours would do."""

import logging
from collections.abc import Mapping
from typing import Any

from toolbox.config import apply_overrides, load_config
from toolbox.config.overrides import value_at
from toolbox.convert import hub
from toolbox.convert.mmdet import zoo
from toolbox.convert.mmdet.pickles import Foreign, NoWeightsError, read_foreign
from toolbox.convert.mmdet.weights import translate_weights
from toolbox.engine.checkpoint import Checkpoint, ForeignCheckpointError, Reader, read_checkpoint, read_plain
from toolbox.storage import Location

logger = logging.getLogger(__name__)

BACKBONE = ("model.backbone.type", "model.backbone.depth")
HEAD = ("model.head.type", "model.box_type")


def is_published(location: Location) -> bool:
    """Whether this is a model's name, and so no path."""
    return zoo.is_name(location) or hub.is_id(location)


def read_any_checkpoint(location: Location, read: Reader = read_plain) -> Checkpoint:
    """One of ours, or one of theirs that is published or holds its config."""
    if hub.is_model(location):
        return hub.import_from_hub(location).checkpoint()
    file = zoo.local_copy(location)
    try:
        return read_checkpoint(file, read)
    except ForeignCheckpointError as not_ours:
        foreign = _theirs(file, location, not_ours)
    from toolbox.convert.mmdet.model import import_alone  # which imports the whole engine

    recipe = zoo.recipe_of(location)
    if recipe and foreign.config and zoo.is_retrained(location, recipe):
        recipe = None
    return import_alone(foreign, str(location), recipe).checkpoint()


def read_start(location: Location, read: Reader = read_plain) -> Any:
    """What `--load-from` names, with our names for its tensors. No config is needed for that."""
    if hub.is_model(location):
        return read_any_checkpoint(location)
    file = zoo.local_copy(location)
    try:
        content = read(file)
        if not _looks_foreign(content):
            return content
        foreign = read_foreign(file, str(location))
    except ForeignCheckpointError as not_ours:
        foreign = _theirs(file, location, not_ours)
    from toolbox.convert.mmdet.model import published_classes

    recipe = zoo.recipe_of(location)
    classes = foreign.classes or (recipe and published_classes(recipe))
    if not recipe:
        logger.warning(
            "%s is from MMDetection or MMRotate, and only its weights are read. For its colours, anchors and other"
            " settings, train the config that `tbx import` writes.",
            location,
        )
    weights = translate_weights(foreign.weights, str(location))
    return {"state_dict": weights, "facts": {"classes": classes} if classes else {}}


def suited_to_published(settings: dict[str, Any]) -> dict[str, Any]:
    """If `load_from` is a published checkpoint, set what its weights need in the parts that will take them."""
    recipe = isinstance(settings["load_from"], str) and zoo.recipe_of(settings["load_from"])
    if not recipe or not isinstance(settings["model"], dict):
        return settings
    plain = load_config(recipe)

    def as_in_recipe(*keys: str) -> bool:
        return all(value_at(settings, key) == value_at(plain, key) for key in keys)

    needs = {}
    for key, value in zoo.ZOO[recipe].needs.items():
        part = BACKBONE if key.startswith(("model.backbone", "model.data_preprocessor")) else HEAD
        if not as_in_recipe(*part) or value_at(settings, key) == value:
            continue
        if as_in_recipe(key):
            needs[key] = value
        else:
            logger.warning("The published weights have %s=%r, and this run keeps its own value.", key, value)
    if needs:
        logger.info("To suit the published weights: %s", ", ".join(f"{key}={value!r}" for key, value in needs.items()))
    return apply_overrides(settings, needs)


def _theirs(file: Location, location: Location, not_ours: ForeignCheckpointError) -> Foreign:
    try:
        return read_foreign(file, str(location))
    except NoWeightsError:
        raise not_ours from None


def _looks_foreign(content: Any) -> bool:
    weights = content.get("state_dict", content) if isinstance(content, Mapping) else None
    ours = isinstance(content, Mapping) and "format_version" in content
    return not ours and isinstance(weights, Mapping) and any("bbox_head." in str(name) for name in weights)
