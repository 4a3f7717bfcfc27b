"""Pascal VOC XML, which LabelImg writes too, and the dialects that add rotated boxes or polygons to it."""

import re
from math import radians, tau
from pathlib import Path
from xml.etree.ElementTree import Element

from toolbox.data.formats.documents import number_of, text_of
from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.outlines import turned_corners, upright_corners
from toolbox.data.formats.parsing import flag, number, peek
from toolbox.data.formats.per_image import FILES_TO_TRY
from toolbox.data.formats.xml_per_image import XmlPerImage, turned_box
from toolbox.errors import InputError
from toolbox.registry import FORMATS

_ROTATED = ("robndbox", "rotated_bndbox")
_SHAPES = (*_ROTATED, "bndbox", "polygon")
_OTHER_ROTATION = re.compile(r"(.*_)?(angle|theta|rot|rotat\w*|robox|r_?b?box|obb|oriented\w*)(_.*)?")
_CVAT_ANGLE = "attributes/attribute[name='rotation']/value"
_CVAT_CROWD = "attributes/attribute[name='iscrowd']/value"
_CORNER_TAGS = (
    [f"{axis}{corner}" for corner in "0123" for axis in "xy"],
    [f"{axis}{corner}" for corner in "1234" for axis in "xy"],  # SSDD
    [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"],
)


@FORMATS.register_module(name="voc")
class Voc(XmlPerImage):
    """Pascal VOC, LabelImg, roLabelImg and SSDD: an XML file per image. Coordinates are not shifted by 1."""

    name = "voc"
    root_tag, name_tag, object_tag = "annotation", "filename", "object"
    size_tags = "size/width", "size/height"

    @property
    def richness(self) -> int:  # type: ignore[override]
        starts = (peek(file).lower() for file in self.label_files[:FILES_TO_TRY])
        return 19 if any(f"<{tag}>" in start for start in starts for tag in _ROTATED) else 10

    def document(self, file: Path) -> Element:
        root = super().document(file)
        for element in root.iter():
            element.tag = element.tag.lower()
        return root

    def objects(self, root: Element) -> list[Element]:
        """Whatever has a box, however it is wrapped or called, except the <part> of a person."""
        found = [root] if any(child.tag in _SHAPES for child in root) else []
        for child in root:
            if len(child) and child.tag not in ("part", "parts", *_SHAPES):
                # One without a box is kept, so that it is refused.
                found += self.objects(child) or ([child] if child.tag == self.object_tag else [])
        return found

    def parse(self, file: Path) -> ImageLabels:
        labels = super().parse(file)
        # No labels in pixels lie wholly within the first pixel.
        if all(max(row) < 1.1 for row in labels.corners) and any(value % 1 for row in labels.corners for value in row):
            if min(labels.size) <= 0:
                raise InputError(f"{file}: the boxes are fractions, but there is no <size>. Give them in pixels.")
            labels.corners = [[value * labels.size[at % 2] for at, value in enumerate(row)] for row in labels.corners]
            labels.unit = labels.size
        return labels

    def add_object(self, labels: ImageLabels, element: Element, place: str, difficult: bool) -> None:
        if flag(text_of(element, "deleted"), f"{place}, <deleted>"):
            labels.changes["object(s) are marked as deleted and are left out"] += 1
            return
        name = text_of(element, "name")
        if not name:
            raise InputError(f"{place}: <name> is missing or empty. Give the object a class.")
        turned = next((box for tag in _ROTATED if (box := element.find(tag)) is not None and len(box)), None)
        upright, polygon = element.find("bndbox"), element.find("polygon")
        first = len(labels.names)
        if corners := _rotated(turned, place) if turned is not None else _corners(upright, place):
            labels.oriented = True
            labels.add(name, corners, difficult)
        elif upright is not None:
            _refuse_other_rotation(element, place)
            angle = number_of(element, _CVAT_ANGLE, place, 0) % 360
            labels.oriented |= bool(angle)
            for box in element.findall("bndbox"):
                edges = [number_of(box, tag, place) for tag in ("xmin", "ymin", "xmax", "ymax")]
                labels.add(name, turned_corners(edges, angle) if angle else upright_corners(edges), difficult)
        elif polygon is not None:
            labels.add_polygon(name, _polygon(polygon, place), difficult)
        else:
            raise InputError(f"{place}: no <bndbox>, <robndbox>, <rotated_bndbox> or <polygon>. Give it a box.")
        if flag(text_of(element, "iscrowd") or text_of(element, _CVAT_CROWD), f"{place}, <iscrowd>"):
            labels.crowds.update(range(first, len(labels.names)))


def _refuse_other_rotation(element: Element, place: str) -> None:
    for child in (*element, *element.iterfind("bndbox/*")):
        if _OTHER_ROTATION.fullmatch(child.tag) and re.search("[1-9]", "".join(child.itertext())):
            raise InputError(
                f"{place}: <{child.tag}> turns the box in a way that is not known."
                " Give it a <robndbox> with cx, cy, w, h and a clockwise angle in radians, or remove the tag."
            )


def _corners(box: Element | None, place: str) -> list[float]:
    if box is None:
        return []
    present = {child.tag for child in box}
    return next(([number_of(box, tag, place) for tag in tags] for tags in _CORNER_TAGS if present >= set(tags)), [])


def _rotated(box: Element, place: str) -> list[float]:
    # SSDD gives both forms, and its centre, size and angle only approximate the corners.
    if corners := _corners(box, place):
        return corners
    if box.tag == "rotated_bndbox":
        return turned_box(box, [f"rotated_bbox_{key}" for key in ("cx", "cy", "w", "h", "theta")], place, radians(1))
    if abs(angle := number_of(box, "angle", place)) > tau + 0.01:
        raise InputError(f"{place}: <angle> is {angle:g}, which is over a full turn. Give it in radians.")
    return turned_box(box, ["cx", "cy", "w", "h", "angle"], place)


def _polygon(polygon: Element, place: str) -> list[float]:
    """MIT's LabelMe writes a <pt> for each corner, and Roboflow numbers its tags."""
    points = [number_of(point, axis, place) for point in polygon.findall("pt") for axis in "xy"]
    if not points:
        texts = {child.tag: child.text for child in polygon}
        tags = [f"{axis}{index}" for index in range(1, len(texts) + 1) if f"x{index}" in texts for axis in "xy"]
        points = [number(texts.get(tag), f"{place}, <{tag}>") for tag in tags]
    if len(points) < 4:
        raise InputError(f"{place}: <polygon> has fewer than two corners. Draw it again.")
    return points
