"""COCO JSON (Lin et al., 2014). Only boxes are read."""

import json
import logging
import os
from collections import Counter
from collections.abc import Callable
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats.base import Format
from toolbox.data.formats.coco_json import read_sections
from toolbox.data.formats.coco_layouts import find_splits, image_paths
from toolbox.data.formats.outlines import UPRIGHT_CORNERS, repair_outlines, turned_corners
from toolbox.data.formats.parsing import file_errors, flag, name_from, number, string_array
from toolbox.data.limits import MAX_CLASSES, MAX_COORDINATE
from toolbox.errors import InputError, first_few
from toolbox.registry import FORMATS

logger = logging.getLogger(__name__)


@FORMATS.register_module(name="coco")
class Coco(Format):
    """COCO: a JSON file per split, with horizontal boxes, crowds and a list of classes."""

    name = "coco"
    richness = 15
    lists_classes = True

    @classmethod
    def detect(cls, path: Path) -> Self | None:
        splits, aliases = find_splits(path)
        return cls(path, splits, aliases) if splits else None

    def read(self, split: str) -> Annotations:
        file: Path = self.splits[split]
        images, objects, categories = (_Table(f"{file}, {key}", rows) for key, rows in read_sections(file).items())

        image_ids = images.distinct_ids()
        owners = objects.positions("image_id", image_ids)
        if (orphans := np.flatnonzero(owners < 0)).size:
            if len(orphans) == len(owners):
                raise InputError(f"{objects.place(0, 'image_id')}: no annotation's image is in 'images'.")
            logger.warning(
                "%s: dropped %d annotation(s) whose image_id is not in 'images': %s.",
                *(file, len(orphans), first_few(dict.fromkeys(objects.rows[i].image_id for i in orphans))),
            )
        order = np.argsort(owners, kind="stable")[len(orphans) :]

        classes, labels = _classes(categories, objects)
        boxes = objects.boxes()[order]
        boxes[:, 2:] += boxes[:, :2]
        corners, angles = boxes[:, UPRIGHT_CORNERS], objects.rotations()[order]
        for index in np.flatnonzero(angles):
            corners[index] = turned_corners(boxes[index].tolist(), angles[index])
        sizes = np.stack([images.numbers(side, 0) for side in ("width", "height")], 1)
        numbered = all(isinstance(each, int) for each in image_ids)
        annotations = Annotations(
            source=file,
            format=self.name,
            split=split,
            classes=tuple(classes),
            category_ids=tuple(classes.values()),
            oriented=bool(angles.any()),
            voc_metrics=False,
            paths=string_array(image_paths(file, images.each("file_name", name_from)), file),
            image_ids=np.array(image_ids, np.int64) if numbered else string_array([*map(str, image_ids)], file),
            sizes=sizes.clip(0, MAX_COORDINATE).round().astype(np.int64),
            offsets=np.searchsorted(owners[order], np.arange(len(image_ids) + 1)),
            corners=corners.reshape(-1, 4, 2),
            labels=labels[order],
            crowd=objects.flags("iscrowd")[order],
            difficult=objects.flags("difficult")[order],
            areas=objects.numbers("area", np.nan)[order],
        )
        return repair_outlines(annotations)

    @classmethod
    def write(cls, path: Path, annotations: Annotations) -> None:
        write_labels(path, annotations)


class _Table:
    """One of a file's three lists, read by column. Rows are looked at singly only if a column is unusual."""

    def __init__(self, name: str, rows: list[Any]) -> None:
        self.name, self.rows = name, rows

    def place(self, index: int, key: str) -> str:
        return f"{self.name}[{index}].{key}"

    def column(self, key: str) -> list[Any]:
        return list(map(attrgetter(key), self.rows))

    def each(self, key: str, convert: Callable[[Any, str], Any]) -> list[Any]:
        return [convert(value, self.place(index, key)) for index, value in enumerate(self.column(key))]

    def ids(self, key: str) -> list[int | str]:
        values = self.column(key)
        plain = set(map(type, values)) == {int} and max(map(abs, values)) < 2**63
        return values if plain else self.each(key, _id)

    def distinct_ids(self) -> list[int | str]:
        ids = self.ids("id")
        if repeated := [each for each, times in Counter(ids).items() if times > 1]:
            raise InputError(f"{self.name}: ids must differ, but these repeat: {first_few(repeated)}.")
        return ids

    def positions(self, key: str, ids: list[int | str]) -> np.ndarray:
        """Where each row's `key` stands in `ids`, or -1."""
        positions = {each: position for position, each in enumerate(ids)}
        return np.fromiter(map(positions.get, self.ids(key), repeat(-1)), np.int64, len(self.rows))

    def numbers(self, key: str, default: float) -> np.ndarray:
        values = _floats(self.column(key), (len(self.rows),))
        if values is None:
            values = np.array(self.each(key, lambda value, at: np.nan if value in (None, "") else number(value, at)))
        return np.where(np.isfinite(values), values, default)

    def flags(self, key: str) -> np.ndarray:
        values = self.column(key)
        if values and values.count(values[0]) == len(values):  # as when the key is in no row
            return np.full(len(values), flag(values[0], self.place(0, key)))
        return np.array(values if all(value in (None, 0, 1) for value in values) else self.each(key, flag), bool)

    def rotations(self) -> np.ndarray:
        """[M] degrees. CVAT writes a rotated box as it was before turning, with the angle among its attributes."""
        angles = np.zeros(len(self.rows))
        for index, attributes in enumerate(self.column("attributes")):
            if isinstance(attributes, dict) and (angle := attributes.get("rotation")):
                angles[index] = number(angle, self.place(index, "attributes.rotation")) % 360
        return angles

    def boxes(self) -> np.ndarray:
        """[M, 4]: x, y, width, height."""
        boxes = _floats(self.column("bbox"), (len(self.rows), 4))
        if boxes is None or not (np.abs(boxes) <= MAX_COORDINATE).all():
            boxes = np.array(self.each("bbox", _box), float).reshape(-1, 4)
        return boxes


def _floats(values: list[Any], shape: tuple[int, ...]) -> np.ndarray | None:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.shape == shape else None


def _box(value: Any, place: str) -> list[float]:
    if not isinstance(value, list | tuple) or len(value) != 4:
        raise InputError(f"{place}: expected [x, y, width, height], but found {value!r:.60}. Export with boxes.")
    return [number(each, place) for each in value]


def _id(value: Any, place: str) -> int | str:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in (str, int):
        raise InputError(f"{place}: expected a whole number or text as an id, but found {value!r:.60}.")
    text = str(value).strip()
    whole = len(text) < 20 and text.removeprefix("-").isdecimal() and str(int(text)) == text
    return int(text) if whole and abs(int(text)) < 2**63 else text


def _classes(categories: _Table, objects: _Table) -> tuple[dict[str, int], np.ndarray]:
    """Each class name's category id, in the file's order, and each object's label."""
    if len(categories.rows) > MAX_CLASSES:
        raise InputError(f"{categories.name}: over the limit of {MAX_CLASSES:,} classes. Export the labels again.")
    ids, names = categories.distinct_ids(), categories.each("name", name_from)
    positions = objects.positions("category_id", ids)
    if (unknown := np.flatnonzero(positions < 0)).size:
        raise InputError(
            f"{objects.place(unknown[0], 'category_id')}: {objects.rows[unknown[0]].category_id!r} is not"
            f" among the ids in 'categories' ({first_few(ids)}). {len(unknown)} annotation(s) need mending."
        )
    numbers = [each for each in ids if isinstance(each, int)]
    if len(numbers) < len(ids):
        numbers = list(range(1, len(ids) + 1))
    # Roboflow lists an empty parent class, which may have the name of a real one.
    counts = np.bincount(positions, minlength=len(ids))
    classes: dict[str, int] = {}
    used: set[str] = set()
    for name, category_id, count in zip(names, numbers, counts, strict=True):
        if count and name in used:
            logger.warning("%s: %r is listed twice, so %d object(s) join the first.", categories.name, name, count)
        elif count or name not in classes:
            classes[name] = category_id
            used |= {name} if count else set()
    labels = {name: label for label, name in enumerate(classes)}
    return classes, np.array([labels[name] for name in names], np.int64)[positions]


def write_labels(path: str | os.PathLike[str], annotations: Annotations) -> None:
    """Write one COCO file, with image names relative to its folder and a `difficult` key where set.

    A quadrilateral becomes the horizontal box around it.
    """
    path = Path(os.path.abspath(path))
    if annotations.oriented:
        logger.warning("%s: %d rotated box(es) are written as horizontal ones.", path, len(annotations.labels))
    low, high = annotations.bounds
    extents = high - low
    image_ids = annotations.image_ids.tolist()
    images = [
        {
            "id": image_id,
            "file_name": Path(os.path.relpath(image, path.parent)).as_posix(),
            "width": w,
            "height": h,
        }
        for image_id, image, (w, h) in zip(image_ids, annotations.paths, annotations.sizes.tolist(), strict=True)
    ]
    columns = (
        annotations.owners,
        annotations.labels,
        np.concatenate([low, extents], 1).round(9),  # or x + width - x would have 17 digits
        np.where(np.isnan(annotations.areas), extents.prod(1), annotations.areas),
        annotations.crowd,
        annotations.difficult,
    )
    objects = [
        {
            "id": index,  # from 1, since pycocotools takes 0 for no match
            "image_id": image_ids[owner],
            "category_id": annotations.category_ids[label],
            "bbox": box,
            "area": area,
            "iscrowd": int(crowd),
            **({"difficult": 1} if difficult else {}),
        }
        for index, (owner, label, box, area, crowd, difficult) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True), 1
        )
    ]
    categories = [
        {"id": int(category_id), "name": name}
        for category_id, name in zip(annotations.category_ids, annotations.classes, strict=True)
    ]
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}), "utf-8")
