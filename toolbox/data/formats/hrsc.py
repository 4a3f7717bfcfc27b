"""The XML of HRSC2016 (Liu et al., ICPRAM 2017)."""

from xml.etree.ElementTree import Element

from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.xml_per_image import XmlPerImage, turned_box
from toolbox.registry import FORMATS


@FORMATS.register_module(name="hrsc")
class Hrsc(XmlPerImage):
    """HRSC2016: an XML file per image, with rotated boxes. Every kind of vessel is the class `ship`."""

    name = "hrsc"
    image_suffix = ".bmp"
    oriented = True
    richness = 30
    root_tag, name_tag, object_tag = "HRSC_Image", "Img_FileName", "HRSC_Objects/HRSC_Object"
    size_tags = "Img_SizeWidth", "Img_SizeHeight"

    def add_object(self, labels: ImageLabels, element: Element, place: str, difficult: bool) -> None:
        tags = [f"mbox_{key}" for key in ("cx", "cy", "w", "h", "ang")]
        labels.add("ship", turned_box(element, tags, place), difficult)
