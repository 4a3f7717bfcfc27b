"""Builds a config's datasets. Importing this module registers them all."""

from toolbox.arguments import Spec
from toolbox.data.classification import ClassificationDataset
from toolbox.data.dataset import Dataset
from toolbox.data.detection import DetectionDataset
from toolbox.data.text import TextDataset
from toolbox.errors import InputError
from toolbox.registry import DATASETS
from toolbox.structures import box_type_named

__all__ = ["ClassificationDataset", "DetectionDataset", "TextDataset", "build_dataset"]


def build_dataset(spec: Spec, model: Spec) -> Dataset:
    """A dataset that takes a `box_type` is given that of the config's `model`."""
    try:
        box_type = box_type_named(model.get("box_type", "horizontal"))
    except ValueError as error:
        raise InputError(f"model.box_type: {error}") from None
    return DATASETS.build(spec, box_type=box_type)
