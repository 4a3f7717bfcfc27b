"""The fields that a model learns, beside those that its labels have."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.checks.boxes import images_with
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.errors import InputError
from toolbox.structures import Fields
from toolbox.structures.fields import field_names

logger = logging.getLogger(__name__)

_FIXES = {
    "mask": "`tbx data segment` makes masks from boxes.",
    "keypoints": "If they are in a file of their own, give --data that file.",
}


def with_only(labels: Annotations, learnt: Sequence[str]) -> Annotations:
    """Without the masks or keypoints that are not `learnt`."""
    labels = labels.with_masks() if "mask" in learnt else labels
    return replace(labels, fields=labels.fields.without(set(field_names(on_request=True)) - set(learnt)))


def field_numbers(labels: Annotations, learnt: Sequence[str]) -> list[np.ndarray]:
    """For a digest, which they then change whenever the labels of these fields do."""
    values = [field.values for name, field in labels.fields.typed().items() if name in learnt]
    return [
        np.array([mask.corners.sum() if mask else 0.0 for mask in own]) if isinstance(own, np.ndarray) else own.numpy()
        for own in values
    ]


def require_fields(train: Annotations, learnt: Sequence[str]) -> None:
    for name in learnt:
        if name not in train.fields or not (labelled := train.fields.typed()[name].labelled).any():
            raise InputError(
                f"{train.source}: the model learns each object's {name!r}, and no object of split {train.split!r} has"
                f" that. {_FIXES.get(name, 'Add it to the labels.')} To learn boxes alone, remove model.fields.{name}."
            )
        if (lacking := ~labelled & ~train.ignored).any():
            logger.warning(
                "%d object(s) have no %s, and teach only their box: %s",
                lacking.sum(),
                name,
                images_with(train, lacking),
            )


def arranged(labels: Annotations, about: Mapping[str, Mapping[str, Any]]) -> Annotations:
    """With their fields in the form in which the model learnt them."""
    fields = Fields(labels.fields)
    for name in about.keys() & fields.keys():
        try:
            fields[name] = fields[name].arranged(about[name])
        except ValueError as error:
            raise InputError(f"{labels.source}, split {labels.split!r}: {error}. Check --data.") from None
    return replace(labels, fields=fields)


def mirror_misfits(train: Annotations, pipeline: Pipeline) -> list[str]:
    if "keypoints" not in train.fields or train.fields["keypoints"].skeleton.mirror() is not None:
        return []
    matrices = (pipeline.matrix((64, 64), Draw(0, position=n, iteration=n)) for n in range(32))
    if all(matrix[0, 0] * matrix[1, 1] > matrix[0, 1] * matrix[1, 0] for matrix in matrices):
        return []
    return ["The config mirrors images, but the labels do not say which keypoints a mirror swaps, so none are."]
