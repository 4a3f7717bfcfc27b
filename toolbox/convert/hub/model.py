"""A hub model as one of our recipes, with its weights and classes."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from toolbox.arguments import with_places
from toolbox.config import load_config
from toolbox.convert.hub import files, names, settings
from toolbox.convert.imported import Imported
from toolbox.convert.mmdet.class_names import COCO
from toolbox.data.limits import MAX_CLASSES
from toolbox.engine.weights import misfits
from toolbox.errors import InputError, first_few, one_line
from toolbox.models.base import build_model
from toolbox.storage import Location

NO_CLASS = "N/A"  # the gaps in COCO's numbers
COCO_GAPS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
# The published RT-DETR and D-FINE call six of COCO's classes as VOC does.
VOC_SPELLINGS = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}


def import_from_hub(source: Location) -> Imported:
    stored = files.read_settings(source, files.CONFIG)
    try:
        recipe, kind = settings.recipe_for(stored, str(source)), stored["model_type"]
        tensors, preprocessor = files.read_tensors(source), files.read_settings(source, files.PREPROCESSOR)
        keys = settings.model_keys(stored, tensors) | settings.image_keys(preprocessor, kind)
        # `transformers` leaves out the labels of a model that has its default two.
        unnamed = {row: f"LABEL_{row}" for row in range(min(stored.get("num_labels", 2), MAX_CLASSES))}
        labels = {int(row): str(name) for row, name in (stored.get("id2label") or unnamed).items()}
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"{source}: its settings are of a model that cannot be imported ({one_line(error)}). Name a DETR on a"
            " ResNet, an RT-DETR on a ResNet-vd or a D-FINE on an HGNetv2."
        ) from error
    rows = sorted(row for row, name in labels.items() if name != NO_CLASS)
    times = Counter(labels.values())  # Roboflow's exports may name their unused class 0 as another
    classes = [labels[row] if times[labels[row]] == 1 else f"{labels[row]} ({row})" for row in rows]
    ids = rows if kind == "detr" and rows and rows[0] else None
    if (as_in_coco := tuple(VOC_SPELLINGS.get(name, name) for name in classes)) == COCO:
        classes, ids = list(as_in_coco), [number for number in range(1, 91) if number not in COCO_GAPS]
    config = load_config(recipe, keys | {"train_dataloader.dataset.data_root": None})
    with torch.random.fork_rng(devices=[]):
        model = build_model(with_places(config)["model"], {"classes": classes})
    own, weights = model.state_dict(), names.renamed(tensors, kind)
    weights = _with_tied_layers(weights, own) | {name: own[name] for name in own if name.endswith("batches_tracked")}
    weights = _with_rows(weights, model.per_class_weights(), rows, sorted(labels), source)
    own.pop("data_preprocessor.defaults", None)
    if wrong := [name for kind in misfits(weights, own) for name in kind]:
        raise InputError(
            f"{source}: {files.WEIGHTS} does not fit {files.CONFIG} ({first_few(wrong, 3)}). Name a model for object"
            " detection, with both files from the same save."
        )
    return Imported(config, weights, classes, category_ids=ids)


def _with_tied_layers(weights: dict[str, Tensor], own: Mapping[str, Any]) -> dict[str, Tensor]:
    """Where all decoder layers share their class and box layers, only the first is stored."""
    firsts = {name: re.sub(r"^(head\.(class|bbox)_embed)\.\d+", r"\1.0", name) for name in own}
    return {name: weights[first].clone() for name, first in firsts.items() if first in weights} | weights


def _with_rows(
    weights: dict[str, Tensor], layers: list[str], rows: list[int], listed: list[int], source: Location
) -> dict[str, Tensor]:
    """Only the `rows` that are classes. DETR's last is "no object", and the denoising embedding's is padding."""
    weights = dict(weights)
    for name in filter(weights.__contains__, layers):
        is_softmax = name.rpartition(".")[0] == "head.class_embed"
        count = len(weights[name]) - is_softmax
        if not rows or listed[0] < 0 or listed[-1] >= count or ("class_embed" in name and listed[-1] < count - 1):
            raise InputError(f"{source}: id2label in {files.CONFIG} does not fit the model's classes. Mend it.")
        if is_softmax:
            weights[name.replace("class_embed", "no_object")] = weights[name][-1:].clone()
        weights[name] = weights[name][rows]
    return weights
