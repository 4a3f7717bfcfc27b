"""Pascal VOC XML, which LabelImg writes too."""

import re
from pathlib import Path

from toolbox.data.formats.documents import number_of, read_xml, text_of
from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.outlines import upright_corners
from toolbox.data.formats.parsing import flag, peek
from toolbox.data.formats.per_image import FilePerImage
from toolbox.errors import InputError
from toolbox.registry import FORMATS


@FORMATS.register_module(name="voc")
class Voc(FilePerImage):
    """Pascal VOC and LabelImg: an XML file per image. Coordinates are taken as written, not shifted by 1."""

    name = "voc"
    suffix = ".xml"
    richness = 10

    @classmethod
    def recognises(cls, file: Path) -> bool:
        return re.search(r"<annotation[\s>/]", peek(file)) is not None

    def parse(self, file: Path) -> ImageLabels:
        root = read_xml(file, "annotation")
        width, height = (number_of(root, f"size/{side}", str(file), 0) for side in ("width", "height"))
        labels = ImageLabels(text_of(root, "filename"), (width, height))
        # Direct children only: a person's <part> has a name and a box of its own.
        for index, element in enumerate(root.findall("object"), 1):
            place = f"{file}, object {index}"
            name, box = text_of(element, "name"), element.find("bndbox")
            if not name:
                raise InputError(f"{place}: <name> is missing or empty. Give the object a class.")
            if box is None:
                raise InputError(f"{place}: no <bndbox>. Give rotated boxes as DOTA text, in labelTxt.")
            edges = [number_of(box, tag, place) for tag in ("xmin", "ymin", "xmax", "ymax")]
            labels.add(name, upright_corners(edges), flag(text_of(element, "difficult"), f"{place}, <difficult>"))
        return labels
