"""Label formats. Each is a `Format` in the `FORMATS` registry, and `open_dataset` picks among them."""

from toolbox.data.formats import (  # noqa: F401
    coco,
    cvat,
    dota,
    geo,
    label_studio,
    labelme,
    pixel_lines,
    roboflow,
    tables,
    tfrecord,
    voc,
    xml_per_image,
    yolo,
)
from toolbox.data.formats.base import Format
from toolbox.data.formats.choice import open_dataset
from toolbox.data.formats.documents import number_of, read_xml, text_of
from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.parsing import number, peek
from toolbox.data.formats.per_image import FilePerImage

__all__ = [
    "FilePerImage",
    "Format",
    "ImageLabels",
    "coco",
    "dota",
    "number",
    "number_of",
    "open_dataset",
    "peek",
    "read_xml",
    "text_of",
]
