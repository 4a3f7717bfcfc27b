"""XML and YAML as plain data. Entities, tags and aliases are refused, so nothing is expanded or run."""

import re
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

import yaml

from toolbox.data.formats.parsing import decode, number, read_bytes, read_text
from toolbox.data.limits import MAX_IMAGE_LABEL_BYTES, MAX_SETTINGS_BYTES, check_nesting
from toolbox.errors import InputError, one_line

# A declaration that can be read as ASCII is not in UTF-16, whatever it says.
_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding\s*=\s*[\"'](?!utf)([\w-]+)", re.IGNORECASE)


def read_xml(path: Path, root_tag: str, limit: int = MAX_IMAGE_LABEL_BYTES) -> Element:
    data = read_bytes(path, limit)
    declared = _DECLARED_ENCODING.match(data[:200])
    text = decode(data, path, declared[1].decode() if declared else None)
    if "<!ENTITY" in text and "<!DOCTYPE" in text:
        raise InputError(f"{path}: XML entities are not expanded. Remove the <!DOCTYPE>.")
    try:
        # Nothing may stand before a declaration. Blank lines go after it, so that the rest keep their numbers.
        root = fromstring(re.sub(r"\A(\s+)(<\?xml[^>]*>)", r"\2\1", text))
    except (ParseError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {one_line(error)}. Mend it or export it again.") from None
    level, depth = [root], 0
    while level:
        check_nesting(depth := depth + 1, path)
        level = list(chain.from_iterable(level))
    for element in root.iter() if "xmlns" in text else ():
        element.tag = element.tag.rpartition("}")[2]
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


def read_yaml(path: Path) -> Any:
    """Lists, dicts and strings alone, so that the class names `no` and `010` stay as they are written."""
    text = read_text(path, MAX_SETTINGS_BYTES)
    loader, depth = getattr(yaml, "CBaseLoader", yaml.BaseLoader), 0
    try:
        for event in yaml.parse(text, loader):
            if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None):
                raise InputError(
                    f"{path}, line {event.start_mark.line + 1}: YAML tags (!) and aliases (*) are not followed."
                    " Write the value out."
                )
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            check_nesting(depth, path)
        return yaml.load(text, loader)
    except (yaml.YAMLError, ValueError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or one_line(error)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: not valid YAML: {problem}. Mend it, and indent with plain spaces.") from None
