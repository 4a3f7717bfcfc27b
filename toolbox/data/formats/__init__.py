"""Label formats. Each is a `Format` in the `FORMATS` registry, and `open_dataset` picks among them."""

import logging
import os
from pathlib import Path

from toolbox.data.formats import coco, dota, hrsc, voc, yolo
from toolbox.data.formats.base import Format
from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.per_image import FilePerImage
from toolbox.errors import InputError
from toolbox.registry import FORMATS

__all__ = ["FilePerImage", "Format", "ImageLabels", "coco", "dota", "hrsc", "open_dataset", "voc", "yolo"]

logger = logging.getLogger(__name__)


def open_dataset(path: str | os.PathLike[str]) -> Format:
    """The dataset in a folder or annotation file. Of several formats there, the richest is read."""
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file or folder. Give --data a dataset's folder or annotation file.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path}: the file is empty. Export the labels again.")
    names = FORMATS.names()
    found = [dataset for name in names if (dataset := FORMATS.get(name).detect(path)) is not None]
    if not found:
        raise InputError(
            f"{path}: found no labels in a known format ({', '.join(names)})."
            " Give --data the folder that holds the labels, or one annotation file."
        )
    best, *others = sorted(found, key=lambda dataset: -dataset.richness)
    if others:
        logger.info(
            "%s holds labels as %s and as %s. Reading %s; for another, give --data its own folder or file.",
            *(path, best.name, " and ".join(other.name for other in others), best.name),
        )
    return best
