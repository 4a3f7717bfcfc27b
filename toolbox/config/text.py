"""Configs as text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from toolbox.arguments import Spec
from toolbox.config.keys import DEFAULTS
from toolbox.config.overrides import plain


def config_text(config: Spec) -> str:
    """Python source that loads as the same config."""
    from rich.pretty import pretty_repr  # which every command would wait for

    changed = {key: plain(value, key) for key, value in config.items() if value != DEFAULTS.get(key)}
    text = "".join(f"{key} = {pretty_repr(value, max_width=100)}\n" for key, value in changed.items())
    return f"from math import inf, nan\n\n{text}" if re.search(r"\b(inf|nan)\b", text) else text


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
