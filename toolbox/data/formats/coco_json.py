"""The rows of a COCO file, with only the keys that we read."""

from collections import Counter
from collections.abc import Callable
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from toolbox.data.formats.json_files import read_json, with_fields
from toolbox.data.formats.parsing import flag, number
from toolbox.errors import InputError, first_few

Row = TypeVar("Row")

_EXPECTED = "COCO labels, unlike a results file, are an object with the lists 'images', 'annotations' and 'categories'."


# Values are left as the file has them, for the reader to judge. Rows hold no cycles, so the collector can skip them.
class _Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    width: Any = None
    height: Any = None


class _Object(msgspec.Struct, gc=False):
    image_id: Any = None
    category_id: Any = None
    bbox: tuple[Any, ...] | None = None
    area: Any = None
    iscrowd: Any = None
    isCrowd: Any = None
    is_crowd: Any = None
    crowd: Any = None
    difficult: Any = None
    ignore: Any = None
    attributes: Any = None
    bbox_mode: Any = None
    bbox_format: Any = None
    angle: Any = None
    rotation: Any = None
    theta: Any = None
    yaw: Any = None


class _Details(msgspec.Struct, gc=False):
    segmentation: Any = None
    keypoints: Any = None


class _Category(msgspec.Struct, gc=False):
    id: Any = None
    name: Any = None
    keypoints: Any = None
    skeleton: Any = None
    flip_idx: Any = None
    sigmas: Any = None
    keypoint_sigmas: Any = None


class _Document(msgspec.Struct, Generic[Row]):
    images: list[_Image]
    annotations: list[Row]
    categories: list[_Category]
    info: Any = None
    bbox_mode: Any = None
    bbox_format: Any = None


class Sections(NamedTuple):
    images: "Table"
    objects: "Table"
    categories: "Table"
    box_mode: Any  # what the file says of all its boxes, if anything


def read_sections(file: Path) -> Sections:
    """A row has its keys as attributes, which are None where absent."""
    document = read_json(file, _Document[with_fields(_Object)], _EXPECTED)  # type: ignore[misc]
    images, objects, categories = (
        Table(f"{file}, {section}", getattr(document, section)) for section in ("images", "annotations", "categories")
    )
    info = document.info if isinstance(document.info, dict) else {}
    modes = document.bbox_mode, document.bbox_format, info.get("bbox_mode"), info.get("bbox_format")
    return Sections(images, objects, categories, next((mode for mode in modes if mode is not None), None))


def read_details(file: Path) -> "Table":
    """Each annotation's `segmentation` and `keypoints`. They are most of a file, so who needs them reads it again."""
    return Table(f"{file}, annotations", read_json(file, _Document[_Details], _EXPECTED).annotations)


class Table:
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
        values = floats(self.column(key), (len(self.rows),))
        if values is None:
            values = np.array(self.each(key, lambda value, at: np.nan if value in (None, "") else number(value, at)))
        return np.where(np.isfinite(values), values, default)

    def flags(self, key: str) -> np.ndarray:
        values = self.column(key)
        if values and values.count(values[0]) == len(values):  # as when the key is in no row
            return np.full(len(values), flag(values[0], self.place(0, key)))
        return np.array(values if all(value in (None, 0, 1) for value in values) else self.each(key, flag), bool)

    def attribute(self, key: str) -> dict[int, Any]:
        """By row, the values that are set under `attributes`, where CVAT keeps all that COCO has no key for."""
        holders = enumerate(self.column("attributes"))
        return {index: each[key] for index, each in holders if isinstance(each, dict) and each.get(key)}


def floats(values: list[Any], shape: tuple[int, ...]) -> np.ndarray | None:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.shape == shape else None


def _id(value: Any, place: str) -> int | str:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in (str, int):
        raise InputError(f"{place}: expected a whole number or text as an id, but found {value!r:.60}.")
    text = str(value).strip()
    whole = len(text) < 20 and text.removeprefix("-").isdecimal() and str(int(text)) == text
    return int(text) if whole and abs(int(text)) < 2**63 else text
