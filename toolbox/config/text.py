"""Configs as text."""

import keyword
import math
from collections.abc import Iterator, Mapping
from typing import Any

from toolbox.arguments import Spec
from toolbox.config.keys import DEFAULTS

WIDTH = 100


def config_text(config: Spec) -> str:
    """Python source that loads as the same config."""
    lines = [_format(f"{key} = ", value, 0) for key, value in config.items() if value != DEFAULTS.get(key)]
    return "\n".join(lines) + "\n"


def _format(prefix: str, value: Any, depth: int, wrap: bool = True) -> str:
    if isinstance(value, Mapping):
        if all(
            isinstance(key, str) and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
            for key in value
        ):
            opening, closing, items = "dict(", ")", [(f"{key}=", item) for key, item in value.items()]
        else:
            opening, closing, items = "{", "}", [(f"{key!r}: ", item) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        opening, closing = "[]" if isinstance(value, list) else "()"
        items = [("", item) for item in value]
    else:
        return prefix + (f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value))

    inside = ", ".join(_format(label, item, 0, wrap=False) for label, item in items)
    line = prefix + opening + inside + ("," if opening == "(" and len(items) == 1 else "") + closing
    if not wrap or 4 * depth + len(line) <= WIDTH:
        return line
    rows = "".join(f"{'    ' * (depth + 1)}{_format(label, item, depth + 1)},\n" for label, item in items)
    return f"{prefix}{opening}\n{rows}{'    ' * depth}{closing}"


def differences(old: Any, new: Any, place: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key whose value differs, with both values."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from differences(old.get(key), new.get(key), f"{place}.{key}".lstrip("."))
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(pair[0], pair[1], f"{place}.{index}")
    elif old != new:
        yield place, old, new
