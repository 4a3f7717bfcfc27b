"""The XML of HRSC2016 (Liu et al., ICPRAM 2017)."""

from pathlib import Path

from toolbox.data.formats.documents import number_of, read_xml, text_of
from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.outlines import rotated_corners
from toolbox.data.formats.parsing import flag, peek
from toolbox.data.formats.per_image import FilePerImage
from toolbox.errors import InputError
from toolbox.registry import FORMATS


@FORMATS.register_module(name="hrsc")
class Hrsc(FilePerImage):
    """HRSC2016: an XML file per image, with rotated boxes. Every kind of vessel is the class `ship`."""

    name = "hrsc"
    suffix = ".xml"
    image_suffix = ".bmp"
    oriented = True
    richness = 30

    @classmethod
    def recognises(cls, file: Path) -> bool:
        return "<HRSC_Image" in peek(file)

    def parse(self, file: Path) -> ImageLabels:
        root = read_xml(file, "HRSC_Image")
        width, height = (number_of(root, f"Img_Size{side}", str(file), 0) for side in ("Width", "Height"))
        labels = ImageLabels(text_of(root, "Img_FileName"), (width, height))
        for index, element in enumerate(root.findall("HRSC_Objects/HRSC_Object"), 1):
            place = f"{file}, object {index}"
            box = [number_of(element, f"mbox_{key}", place) for key in ("cx", "cy", "w", "h", "ang")]
            if min(box[2:4]) < 0:
                raise InputError(f"{place}: <mbox_w> or <mbox_h> is negative. Correct the box.")
            labels.add("ship", rotated_corners(*box), flag(text_of(element, "difficult"), f"{place}, <difficult>"))
        return labels
