"""Text, XML, numbers and names out of label files, with errors that say where."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from toolbox.errors import InputError, one_line

MAX_COORDINATE = 1e9


@contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turns a failure to read or write `path` into our error."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {one_line(error)}.") from None


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark."""
    with file_errors(path):
        data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def peek(path: Path, size: int = 4096) -> str:
    """The start of a file, to recognise it by. Never fails."""
    try:
        with path.open("rb") as file:
            data = file.read(size)
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), "replace")


def read_xml(path: Path, root_tag: str) -> Element:
    try:
        with file_errors(path):
            root = ElementTree.fromstring(path.read_bytes())
    except DefusedXmlException:
        raise InputError(f"{path}: XML entities are not expanded. Remove the <!DOCTYPE>.") from None
    except ParseError as error:
        raise InputError(f"{path}: not valid XML: {one_line(error)}. Mend it or export it again.") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{path}: {one_line(error)}. Save the file as UTF-8.") from None
    if root.tag != root_tag:
        raise InputError(f"{path}: starts with <{root.tag}>, not <{root_tag}>. Move it out of the labels.")
    return root


def text_of(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def number_of(element: Element, tag: str, place: str, default: float | None = None) -> float:
    text = text_of(element, tag)
    if text:
        return number(text, f"{place}, <{tag}>")
    if default is None:
        raise InputError(f"{place}: <{tag}> is missing or empty.")
    return default


def number(value: object, place: str) -> float:
    """A finite number of a size that pixels can have, from a number or its text."""
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{place}: {value!r:.60} is not a number such as 12 or 12.5.") from None
    if not abs(result) <= MAX_COORDINATE:
        raise InputError(f"{place}: {value!r:.60} is not a finite number within ±{MAX_COORDINATE:,.0f}.")
    return result


def flag(value: object, place: str) -> bool:
    """A yes or no, as tools spell it. Nothing means no, and any number but 0 means yes."""
    word = "" if value is None else str(value).strip().lower()
    if word in ("", "0", "false", "no", "unspecified"):
        return False
    if word in ("1", "true", "yes"):
        return True
    try:
        return number(word, place) != 0
    except InputError:
        raise InputError(f"{place}: {value!r:.60} is not 0 or 1.") from None


def base_name(path: str) -> str:
    """The last part of a path that any system wrote."""
    return os.path.basename(path.replace("\\", "/"))


def string_array(strings: Sequence[str], place: object) -> np.ndarray:
    try:
        return np.array(strings, np.dtypes.StringDType())
    except UnicodeEncodeError as error:
        raise InputError(f"{place}: the name {error.object!r} is not valid Unicode. Rename it.") from None
