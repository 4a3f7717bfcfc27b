"""Lays one config, or a few dotted keys, over another."""

import ast
import os
from collections.abc import Mapping, Sequence
from typing import Any

from toolbox.arguments import Spec
from toolbox.config.keys import DEFAULTS, advice_on
from toolbox.errors import InputError

DELETE = "_delete_"
_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}


def plain(value: Any, place: str) -> Any:
    """A copy made of dicts, lists, tuples, text, numbers and None, which is all that a checkpoint can carry."""
    if isinstance(value, Mapping):
        return {key: plain(item, f"{place}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        items = [plain(item, f"{place}.{index}") for index, item in enumerate(value)]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise InputError(f"{place}: {value!r} is not plain data. Register a class and give its name as the type.")


def merged(base: Any, child: Any) -> Any:
    """Dicts merge key by key, unless the child's has `_delete_=True`. Anything else is replaced."""
    if isinstance(child, list):
        return [merged(None, item) for item in child]
    if not isinstance(child, dict):
        return child
    inherited = base if isinstance(base, dict) and not child.get(DELETE) else {}
    return inherited | {key: merged(inherited.get(key), child[key]) for key in child if key != DELETE}


def apply_overrides(config: dict[str, Any], overrides: Spec) -> dict[str, Any]:
    """`config` with values set by dotted key, such as "param_scheduler.0.end".

    A new key below the top level is let in here, and checked by whatever it is an argument of.
    """
    for key, value in overrides.items():
        first = key.partition(".")[0]
        if first not in DEFAULTS:
            raise InputError(f"{key}: a config has no key {first!r}.{advice_on(first)}")
        config = _set(config, key.split("."), plain(value, key), key)
    return config


def value_at(config: Any, key: str) -> Any:
    """By dotted key, or None."""
    for step in key.split("."):
        config = config.get(step) if isinstance(config, dict) else None
    return config


def _set(node: Any, path: list[str], value: Any, key: str) -> Any:
    if not path:
        return merged(node, value)
    step, parent = path[0], ".".join(key.split(".")[: -len(path)])
    if isinstance(node, list | tuple):
        if not (step.isdecimal() and int(step) < len(node)):
            raise InputError(
                f"{key}: {parent} is a list of {len(node)}, so its items are numbered from 0, not {step!r}."
            )
        return type(node)(_set(item, path[1:], value, key) if i == int(step) else item for i, item in enumerate(node))
    if not isinstance(node, dict | None):
        raise InputError(f"{key}: {parent} is {node!r}, which has no keys.")
    node = node or {}
    # Names of layers hold dots, as in custom_keys.backbone.layer4.lr_mult.
    if parent.endswith(".custom_keys") and len(path) > 2:
        step, path = ".".join(path[:-1]), path[-2:]
    return node | {step: _set(node.get(step), path[1:], value, key)}


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    """From `KEY=VALUE` words. A value is a Python literal, in which `dict(...)` works and quotes are optional."""
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise InputError(f"--cfg-options: {pair!r} is not KEY=VALUE. Put no spaces around the '='.")
        try:
            overrides[key] = literal(ast.parse(text.strip(), mode="eval").body, text.strip())
        except (SyntaxError, ValueError):
            if text.startswith(("[", "(", "{", "dict(")):
                raise InputError(f"--cfg-options: the value of {key}, {text!r}, is not a Python literal.") from None
            overrides[key] = text
    return overrides


def literal(node: ast.expr, text: str) -> Any:
    """The value of `node`, a part of `text`. Nothing runs."""
    match node:
        case ast.Name(id=word):
            return _WORDS.get(word.lower(), word)
        case ast.List(elts=items):
            return [literal(item, text) for item in items]
        case ast.Tuple(elts=items):
            return tuple(literal(item, text) for item in items)
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: literal(keyword.value, text) for keyword in keywords}
        case ast.Dict(keys=keys, values=values):
            return {literal(k, text): literal(v, text) for k, v in zip(keys, values, strict=True) if k}
        case ast.BinOp() | ast.Attribute():  # a path, or a name with a dash or a dot
            return ast.get_source_segment(text, node)
    return ast.literal_eval(node)
