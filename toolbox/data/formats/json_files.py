"""JSON files as typed values. msgspec steps over the keys that a type lacks, such as masks, without making objects."""

import json
import mmap
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from toolbox.data.formats.parsing import decode, file_errors, read_bytes
from toolbox.data.limits import MAX_NESTING, MAX_SPLIT_BYTES, check_bytes, check_nesting
from toolbox.errors import InputError
from toolbox.structures import Fields
from toolbox.structures.fields import field_names

Content = bytes | mmap.mmap

_MAPPED = 2**24  # bytes from which a file is parsed where it lies
# Python's own writer gives these for a missing number, though JSON has no such words.
_NOT_FINITE = (re.compile(rb"NaN\s*[,\]}]"), re.compile(rb"Infinity\s*[,\]}]"))
_TEXT_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')


def json_content(path: Path, limit: int = MAX_SPLIT_BYTES) -> Content:
    """As UTF-8, which is all that msgspec reads."""
    with file_errors(path):
        check_bytes(size := path.stat().st_size, limit, path)
        if size < _MAPPED:
            data: Content = read_bytes(path, limit)
        else:
            with path.open("rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return data if json.detect_encoding(data[:4]) == "utf-8" else decode(data[:], path).encode()


def parse_json(data: Content, kind: Any, path: Path, advice: str, *, lines: bool = False) -> Any:
    """A value of the type `kind`, or with `lines` a list of them. Numbers may be text, and NaN counts as null."""
    if any(pattern.search(data) for pattern in _NOT_FINITE):
        data = _TEXT_OR_NOT_FINITE.sub(lambda match: match[1] or b"null", data)
    decoder = msgspec.json.Decoder(kind, strict=False)
    try:
        return decoder.decode_lines(data) if lines else decoder.decode(data)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).removesuffix("`").partition(" - at `$")
        problem = problem.replace("`float`, got `null`", "`float`, got `null`, NaN or Infinity")
        raise InputError(f"{place_in(path, place, lines)}: {problem[0].lower()}{problem[1:]}. {advice}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if "utf-8" in str(error).lower():
            decode(data[:], path)  # which names the line
        fault = re.search(r": (.*) \(byte (\d+)\)", str(error))
        problem, before = (fault[1], data[: int(fault[2])]) if fault else ("it ends too soon", data[:])
        line, column = before.count(b"\n") + 1, len(before) - before.rfind(b"\n")
        raise InputError(
            f"{path}: not valid JSON at line {line}, column {column}: {problem}. Mend it or export it again."
        ) from None
    except RecursionError:
        check_nesting(MAX_NESTING + 1, path)


def place_in(path: Path, inside: str, lines: bool) -> str:
    """`inside` is such as `.images[3].id`. With `lines`, it starts with the index of a value in the file."""
    if lines and (first := re.fullmatch(r"\[(\d+)\]\.?(.*)", inside)):
        # A file that is one list has no records to speak of.
        inside = first[2] if inside.startswith("[0][") else f"record {int(first[1]) + 1}, {first[2]}"
    return f"{path}, {inside.lstrip('.')}".rstrip(", ")


def with_fields(kind: type[msgspec.Struct]) -> Any:
    """The type of an object's row, with a key for each field that is stored under its name."""
    names = [name for name in field_names(on_request=False) if name not in kind.__struct_fields__]
    return msgspec.defstruct(kind.__name__, [(name, Any, None) for name in names], bases=(kind,), kw_only=True)


def fields_of(rows: Sequence[Any], path: Path) -> Fields:
    names = field_names(on_request=False)
    return Fields.from_json({name: [getattr(row, name) for row in rows] for name in names}, path)


def read_json(path: Path, kind: Any, advice: str, limit: int = MAX_SPLIT_BYTES) -> Any:
    return parse_json(json_content(path, limit), kind, path, advice)
