"""LabelMe's JSON, which AnyLabeling and X-AnyLabeling write too."""

import base64
import os
import re
from functools import cached_property, partial
from math import dist
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from toolbox.data.formats.image_labels import CUBOIDS, LINES, ImageLabels
from toolbox.data.formats.json_files import read_json
from toolbox.data.formats.loose_points import LoosePoints
from toolbox.data.formats.outlines import corners_around
from toolbox.data.formats.parsing import flag, name_from, number, peek
from toolbox.data.formats.per_image import FILES_TO_TRY, FilePerImage
from toolbox.data.io.images import unpack_image
from toolbox.data.limits import MAX_IMAGE_LABEL_BYTES, check_objects
from toolbox.data.spelling import Disk, folded
from toolbox.errors import InputError
from toolbox.registry import FORMATS
from toolbox.structures.regions import Spans

_ROTATED = ("rotation", "oriented_rectangle")
_FOUR_CORNERS = (*_ROTATED, "quadrilateral", "ellipse")  # of an ellipse, those of the rotated box around it
_ANGLES = ("direction", "rotation", "angle")
_LEAST_POINTS = {"rectangle": 2, "polygon": 2, "circle": 2, "mask": 2, "line": 2, "linestrip": 2, "cuboid": 2}
_LEAST_POINTS |= {"point": 0, "points": 0} | dict.fromkeys(_FOUR_CORNERS, 4)


@FORMATS.register_module(name="labelme")
class LabelMe(FilePerImage):
    """LabelMe: a JSON file per image, with shapes of many kinds, and often the image itself."""

    name = "labelme"
    suffix = ".json"
    voc_metrics = False

    @classmethod
    def recognises(cls, file: Path) -> bool:
        # The image may come first and be long, so any one key will do.
        return re.search(r'"shapes"\s*:\s*\[|"image(Data|Path)"\s*:', peek(file)) is not None

    @property
    def richness(self) -> int:  # type: ignore[override]
        starts = map(peek, self.label_files[:FILES_TO_TRY])
        return 19 if any(f'"{kind}"' in start for start in starts for kind in _ROTATED) else 9

    def parse(self, file: Path) -> ImageLabels:
        document = _document(file)
        shapes = document.get("shapes")
        if not isinstance(shapes, list):
            raise InputError(f"{file}: has no list 'shapes', as LabelMe's files do. Move it out of the labels.")
        check_objects(len(shapes), file)
        width, height = (number(document.get(key) or 0, f"{file}, {key}") for key in ("imageWidth", "imageHeight"))
        stated = document.get("imagePath")
        labels = ImageLabels(stated if isinstance(stated, str) else "", (width, height))
        loose = LoosePoints(labels)
        for index, shape in enumerate(shapes):
            _add_shape(labels, loose, shape, f"{file}, shapes[{index}]")
        loose.settle()
        return labels

    def _image_of(self, file: Path, labels: ImageLabels) -> str:
        path = super()._image_of(file, labels)
        if os.path.exists(path):
            return path
        # LabelMe itself follows the path from the label file, unless the image is embedded.
        if embedded := _document(file).get("imageData"):
            try:
                content = base64.b64decode(embedded.rpartition(",")[2])
            except (ValueError, AttributeError):
                raise InputError(f"{file}, imageData: not an image in base64. Put the image beside it.") from None
            labels.changes["image(s) are not on disk, so the copies inside their label files are used"] += 1
            return unpack_image(content, path)
        stated = Path(os.path.normpath(file.parent / labels.image_name.replace("\\", "/")))
        found = self._disk.find(stated, f"{file}, imagePath") if folded(stated.stem) == folded(file.stem) else None
        return str(found) if found and os.path.isfile(found) else path

    @cached_property
    def _disk(self) -> Disk:
        return Disk()


def _document(file: Path) -> Any:
    return read_json(file, dict, "Move it out of the labels.", MAX_IMAGE_LABEL_BYTES)


def _add_shape(labels: ImageLabels, loose: LoosePoints, shape: Any, place: str) -> None:
    if not isinstance(shape, dict):
        raise InputError(f"{place}: {shape!r:.60} is not an object in braces.")
    name, kind = name_from(shape.get("label"), f"{place}.label"), shape.get("shape_type") or "polygon"
    if not isinstance(kind, str) or kind not in _LEAST_POINTS:
        raise InputError(f"{place}.shape_type: {kind!r:.60} is not one of {', '.join(_LEAST_POINTS)}.")
    points = _points(shape.get("points"), kind, f"{place}.points")
    difficult, count = _marked(shape, ("difficult", "ignore"), place), len(labels.names)
    group = None if shape.get("group_id") in (None, "") else str(shape["group_id"])

    if name in ("__ignore__", "_background_"):
        labels.changes[f"shape(s) called {name} are not objects and are left out"] += 1
    elif kind in ("point", "points"):
        loose.add(name, points, _marked(shape, ("difficult", "occluded"), place), group)
    elif kind in _FOUR_CORNERS:
        labels.oriented = True
        (partial(labels.add_ellipse, group=group) if kind == "ellipse" else labels.add)(name, points, difficult)
    elif kind == "polygon":
        labels.add_polygon(name, points, difficult, group)
    elif kind == "mask":  # its points are the corners of the box that holds it
        corners = corners_around(points)
        labels.add_part(name, corners, difficult, group, partial(_pixels, shape.get("mask"), corners, f"{place}.mask"))
    elif kind == "circle":
        (x, y), radius = points[:2], dist(points[:2], points[2:4])
        labels.add_ellipse(name, corners_around([x - radius, y - radius, x + radius, y + radius]), difficult, group)
    elif kind == "rectangle":
        _add_rectangle(labels, name, points, difficult, group, shape, place)
    else:
        labels.changes[CUBOIDS if kind == "cuboid" else LINES] += 1
        labels.add(name, corners_around(points), difficult)
    if _marked(shape, ("iscrowd", "is_crowd"), place):
        labels.mark_crowd(count, name, group)
    loose.note(group, count)


def _pixels(text: Any, corners: list[float], place: str) -> Spans | None:
    """A PNG in base64, which starts at the pixel that holds the first corner."""
    if not text:
        return None
    try:
        pixels = cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_GRAYSCALE)
    except (ValueError, TypeError, cv2.error):
        pixels = None
    if pixels is None:
        raise InputError(f"{place}: not an image in base64. Draw the mask again, or delete it.")
    return Spans.of_pixels(pixels, int(corners[0]), int(corners[1])) if pixels.any() else None


def _add_rectangle(
    labels: ImageLabels,
    name: str,
    points: list[float],
    difficult: bool,
    group: str | None,
    shape: dict[str, Any],
    place: str,
) -> None:
    """It is two opposite corners, in either order, or all four."""
    if len(points) == 8 and len(set(points[0::2])) > 2 and len(set(points[1::2])) > 2:
        labels.add_polygon(name, points, difficult)
    elif key := next((key for key in _ANGLES if number(shape.get(key) or 0, f"{place}.{key}")), None):
        raise InputError(
            f"{place}.{key}: an upright rectangle has an angle, whose unit and sense are not known."
            " Give its four turned corners, with the shape_type 'rotation'."
        )
    else:
        labels.add_box(name, corners_around(points), difficult, group)


def _marked(shape: dict[str, Any], keys: tuple[str, ...], place: str) -> bool:
    holders = [each for each in (shape, shape.get("flags"), shape.get("attributes")) if isinstance(each, dict)]
    return any(flag(holder.get(key), f"{place}.{key}") for holder in holders for key in keys)


def _points(value: Any, kind: str, place: str) -> list[float]:
    if not isinstance(value, list) or not all(isinstance(point, list) and len(point) == 2 for point in value):
        raise InputError(f"{place}: expected a list of [x, y], but found {value!r:.60}.")
    least = _LEAST_POINTS[kind]
    if len(value) < least or (least == 4 and len(value) > 4):
        raise InputError(f"{place}: {len(value)} point(s) do not make a {kind}. Draw it again, or delete it.")
    return [number(each, place) for point in value for each in point]
