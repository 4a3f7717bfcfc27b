"""Label formats. Each is a `Format` in the `FORMATS` registry, and `open_dataset` picks among them."""

from toolbox.data.formats import coco, cvat, dota, hrsc, labelme, roboflow, tables, tfrecord, voc, yolo  # noqa: F401
from toolbox.data.formats.base import Format
from toolbox.data.formats.choice import open_dataset
from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.per_image import FilePerImage

__all__ = ["FilePerImage", "Format", "ImageLabels", "coco", "dota", "open_dataset"]
