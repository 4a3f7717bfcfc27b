from pathlib import Path

import numpy as np
import pytest
import torch

from toolbox.data.annotations import Annotations
from toolbox.structures import Detections, box_type_of


def _truth(images, classes=("cat",), **columns):
    """Annotations from a list of objects per image. An object is a box, or a dict with a box and flags."""
    objects = [item if isinstance(item, dict) else {"box": item} for image in images for item in image]
    boxes = [torch.tensor(item["box"], dtype=torch.float64) for item in objects]
    defaults = {
        "source": Path("labels"),
        "format": "coco",
        "split": "val",
        "classes": tuple(classes),
        "category_ids": tuple(range(1, len(classes) + 1)),
        "oriented": any(len(box) == 5 for box in boxes),
        "voc_metrics": False,
        "image_ids": np.arange(1, len(images) + 1),
        "sizes": np.zeros((len(images), 2), np.int64),
        "offsets": np.cumsum([0, *map(len, images)]),
        "corners": np.array([box_type_of(box).corners(box).numpy() for box in boxes]).reshape(-1, 4, 2),
        "labels": np.array([item.get("label", 0) for item in objects], np.int64),
        "crowd": np.array([item.get("crowd", False) for item in objects], bool),
        "difficult": np.array([item.get("difficult", False) for item in objects], bool),
        "areas": np.array([item.get("area", np.nan) for item in objects], np.float64),
    }
    paths = columns.pop("paths", [f"images/{index}.jpg" for index in range(len(images))])
    return Annotations(**defaults | columns, paths=np.array(paths, np.dtypes.StringDType()))


def _detections(boxes, scores=None, labels=None, dim=4):
    """Scores fall in the order given unless stated."""
    return Detections(
        torch.tensor(boxes, dtype=torch.float64) if len(boxes) else torch.zeros(0, dim, dtype=torch.float64),
        torch.tensor(np.linspace(0.9, 0.1, len(boxes)) if scores is None else scores, dtype=torch.float64),
        torch.tensor([0] * len(boxes) if labels is None else labels, dtype=torch.int64),
    )


@pytest.fixture(scope="session")
def make_truth():
    return _truth


@pytest.fixture(scope="session")
def make_detections():
    return _detections
