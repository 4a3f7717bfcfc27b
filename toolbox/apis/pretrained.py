"""Checkpoints from MMDetection and MMRotate, wherever one of ours would do."""

import logging
from collections.abc import Mapping
from typing import Any

from toolbox.config import apply_overrides, differences, load_config
from toolbox.convert.mmdet import zoo
from toolbox.convert.mmdet.model import import_alone, published_classes
from toolbox.convert.mmdet.pickles import Foreign, NoWeightsError, read_foreign
from toolbox.convert.mmdet.weights import translate_weights
from toolbox.engine.checkpoint import Checkpoint, ForeignCheckpointError, read_checkpoint, read_plain
from toolbox.storage import Location

logger = logging.getLogger(__name__)

SAME_FAMILY = ("model.type", "model.box_type", "model.backbone.type", "model.backbone.depth")


def read_any_checkpoint(location: Location) -> Checkpoint:
    """One of ours, or one of theirs that is published or holds its config."""
    file = zoo.local_copy(location)
    try:
        return read_checkpoint(file)
    except ForeignCheckpointError as not_ours:
        foreign = _theirs(file, location, not_ours)
    return import_alone(foreign, str(location), zoo.recipe_of(location)).checkpoint()


def read_start(location: Location) -> Any:
    """What `--load-from` names, with our names for its tensors. No config is needed for that."""
    file = zoo.local_copy(location)
    try:
        content = read_plain(file)
        if not _looks_foreign(content):
            return content
        foreign = read_foreign(file, str(location))
    except ForeignCheckpointError as not_ours:
        foreign = _theirs(file, location, not_ours)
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
    """If `load_from` is published for a recipe like this one, set what its weights need, unless the user has."""
    recipe = isinstance(settings["load_from"], str) and zoo.recipe_of(settings["load_from"])
    if not recipe or not zoo.ZOO[recipe].needs:
        return settings
    changed = [key for key, _, _ in differences(load_config(recipe), settings)]
    needs = {key: value for key, value in zoo.ZOO[recipe].needs.items() if not any(c.startswith(key) for c in changed)}
    if not needs or set(changed) & set(SAME_FAMILY):
        return settings
    logger.info(
        "To suit the published weights, these keys are set: %s", ", ".join(f"{k}={v}" for k, v in needs.items())
    )
    return apply_overrides(settings, needs)


def _theirs(file: Location, location: Location, not_ours: ForeignCheckpointError) -> Foreign:
    try:
        return read_foreign(file, str(location))
    except NoWeightsError:
        raise not_ours from None


def _looks_foreign(content: Any) -> bool:
    weights = content.get("state_dict", content) if isinstance(content, Mapping) else None
    return isinstance(weights, Mapping) and any("bbox_head." in str(name) for name in weights)
