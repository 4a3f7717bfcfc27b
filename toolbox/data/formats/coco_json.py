"""The rows of a COCO file, with only the keys that we read.

Masks are most of a file. msgspec steps over them without making objects. What it refuses goes to the
standard parser, which takes more (NaN, UTF-16) and lets us say where a fault is.
"""

import codecs
import json
import mmap
from pathlib import Path
from typing import Any

import msgspec

from toolbox.data.formats.parsing import read_text
from toolbox.data.limits import MAX_NESTING, MAX_SPLIT_BYTES, check_bytes, check_nesting
from toolbox.errors import InputError, one_line


# Values are left as the file has them, for the reader to judge. Rows hold no cycles, so the collector can skip them.
class _Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    width: Any = None
    height: Any = None


class _Object(msgspec.Struct, gc=False):
    image_id: Any = None
    category_id: Any = None
    bbox: tuple[Any, Any, Any, Any] | None = None
    area: Any = None
    iscrowd: Any = None
    difficult: Any = None
    attributes: Any = None


class _Category(msgspec.Struct, gc=False):
    id: Any = None
    name: Any = None


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Object]
    categories: list[_Category]


_ROWS: dict[str, type[msgspec.Struct]] = {"images": _Image, "annotations": _Object, "categories": _Category}


def read_sections(file: Path) -> dict[str, list[Any]]:
    """`images`, `annotations` and `categories`. A row has its keys as attributes, which are None where absent."""
    try:
        return _read_quickly(file)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError):
        pass
    document = _read_tolerantly(file)
    return {section: _rows(file, section, document.pop(section, None)) for section in _ROWS}


def _read_quickly(file: Path) -> dict[str, list[Any]]:
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        check_bytes(len(data), MAX_SPLIT_BYTES, file)
        start = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
        with memoryview(data)[start:] as text:
            return msgspec.structs.asdict(msgspec.json.decode(text, type=_Document))


def _read_tolerantly(file: Path) -> dict[str, Any]:
    def without_masks(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop("segmentation", None)
        return entry

    try:
        document = json.loads(read_text(file), object_hook=without_masks)
    except RecursionError:
        check_nesting(MAX_NESTING + 1, file)
    except ValueError as error:
        raise InputError(f"{file}: not valid JSON: {one_line(error)}. Mend it or export it again.") from None
    if not isinstance(document, dict):
        raise InputError(
            f"{file}: holds a list or a value, as a results file does, and not labels."
            " COCO labels are an object with 'images', 'annotations' and 'categories'."
        )
    return document


def _rows(file: Path, section: str, rows: object) -> list[Any]:
    if not isinstance(rows, list):
        raise InputError(f"{file}: has no list {section!r}. COCO labels have {', '.join(_ROWS)}.")
    kind = _ROWS[section]
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise InputError(f"{file}, {section}[{index}]: {row!r:.60} is not an object in braces.")
        rows[index] = kind(*map(row.get, kind.__struct_fields__))
    return rows
