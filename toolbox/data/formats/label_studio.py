"""Label Studio's JSON export."""

import logging
import math
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from toolbox.data.annotations import Annotations
from toolbox.data.formats.image_labels import ImageLabels, assemble
from toolbox.data.formats.json_files import read_json
from toolbox.data.formats.loose_points import LoosePoints
from toolbox.data.formats.outlines import rotated_corners
from toolbox.data.formats.parsing import name_from, number, peek
from toolbox.data.formats.per_split import FilePerSplit, image_paths
from toolbox.data.io.images import is_image
from toolbox.errors import InputError
from toolbox.registry import FORMATS

logger = logging.getLogger(__name__)

_MARKS = (r'"(annotations|predictions)"\s*:\s*\[', r'"(result|data)"\s*:')
_SHAPES = ("rectangle", "polygon", "ellipse", "keypoint")
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")  # what it puts before the name of a file that is uploaded


class _Region(msgspec.Struct):
    type: str = ""
    id: str | int | None = None
    parent: str | int | None = msgspec.field(default=None, name="parentID")
    value: dict[str, Any] = {}
    original_width: float | None = None
    original_height: float | None = None


class _Answer(msgspec.Struct):
    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Answer] = []
    predictions: list[_Answer | int] = []  # an export may give only their ids


@FORMATS.register_module(name="label-studio")
class LabelStudio(FilePerSplit):
    """Label Studio's tasks, with rectangles, polygons, ellipses and keypoints."""

    name, suffixes, richness = "label-studio", (".json",), 18

    @classmethod
    def recognises(cls, file: Path) -> bool:
        start = peek(file)
        return start.lstrip().startswith("[") and all(re.search(each, start) for each in _MARKS)

    def read(self, split: str) -> Annotations:
        file = self.splits[split]
        tasks = read_json(file, list[_Task], "Export the project as JSON, and not as JSON-MIN.")
        answers = [_answer(task) for task in tasks]
        if not any(answers):
            answers = [next((each for each in task.predictions if isinstance(each, _Answer)), None) for task in tasks]
            logger.warning("%s: no task has an annotation, so its model-labelled predictions are read.", file)
        if waiting := answers.count(None):
            logger.warning("%s: %d task(s) are skipped or not yet labelled, and are left out.", file, waiting)
        done = {
            f"{file}, task {at + 1}": (task, own)
            for at, (task, own) in enumerate(zip(tasks, answers, strict=True))
            if own
        }
        names = [_image_name(task, place) for place, (task, _) in done.items()]
        images = [_labels(answer, name, place) for name, (place, (_, answer)) in zip(names, done.items(), strict=True)]
        plain = [_UPLOADED.sub("", Path(name).name) for name in names]
        choices = (image_paths(file, each) for each in (names, plain) if len(set(each)) == len(set(names)))
        paths = max(choices, key=lambda paths: sum(Path(path).exists() for path in paths))
        return assemble(self, split, paths, images, source=file)


def _answer(task: _Task) -> _Answer | None:
    """Of several, that which is marked as the truth, or else the newest."""
    given = (each for each in task.annotations if not each.was_cancelled)
    return max(given, key=lambda each: (each.ground_truth, each.updated_at or ""), default=None)


def _image_name(task: _Task, place: str) -> str:
    links = (re.sub(r"^.*\?d=|\?.*", "", each) for each in task.data.values() if isinstance(each, str))
    if (link := next(filter(is_image, links), None)) is None:
        raise InputError(f"{place}: its `data` names no image. Export a project of images.")
    return unquote(link)


def _labels(answer: _Answer, name: str, place: str) -> ImageLabels:
    # An interface may have a shape and its class as two results with one id.
    classes = {
        region.id or id(region): names[0]
        for region in answer.result
        if region.type.endswith("labels") and isinstance(names := region.value.get(region.type), list) and names
    }
    labels = ImageLabels(name)
    loose = LoosePoints(labels)
    for at, region in enumerate(answer.result):
        kind, where = region.type.removesuffix("labels"), f"{place}, result {at + 1}"
        if kind == "brush":
            raise InputError(f"{where}: brush strokes are not read. Export the project as COCO.")
        if kind not in _SHAPES:
            continue
        size = labels.size = (
            number(region.original_width, f"{where}, original_width"),
            number(region.original_height, f"{where}, original_height"),
        )
        label, count = name_from(classes.get(region.id or id(region)), f"{where}, label"), len(labels.names)

        def pixels(
            *keys: str, value: dict[str, Any] = region.value, where: str = where, size: Any = size
        ) -> list[float]:
            return [number(value.get(key), f"{where}, {key}") * size[axis % 2] / 100 for axis, key in enumerate(keys)]

        angle = math.radians(number(region.value.get("rotation") or 0, f"{where}, rotation") % 360)
        labels.oriented |= bool(angle)
        if kind == "keypoint":
            loose.add(label, pixels("x", "y"), False, None if region.parent is None else str(region.parent))
        elif kind == "polygon":
            points = region.value.get("points")
            if not (
                isinstance(points, list)
                and len(points) > 2
                and all(isinstance(p, list) and len(p) == 2 for p in points)
            ):
                raise InputError(f"{where}: expected three or more [x, y], but found {points!r:.60}.")
            labels.add_polygon(
                label, [number(v, where) * s / 100 for p in points for v, s in zip(p, size, strict=True)], False
            )
        elif kind == "ellipse":
            x, y, across, down = pixels("x", "y", "radiusX", "radiusY")
            labels.add_ellipse(label, rotated_corners(x, y, 2 * across, 2 * down, angle), False)
        else:  # it turns about its first corner
            x, y, width, height = pixels("x", "y", "width", "height")
            cos, sin = math.cos(angle), math.sin(angle)
            centre = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
            labels.add(label, rotated_corners(*centre, width, height, angle), False)
        loose.note(None if region.id is None else str(region.id), count)
    loose.settle()
    return labels
