"""Checks a section of a config against the signature that will receive it."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from toolbox.errors import InputError, did_you_mean, one_line

T = TypeVar("T")
Spec = Mapping[str, Any]
"""A dict in a config. One that describes a registered part has a `type`."""


class Section(dict[str, Any]):
    """A dict that knows its place in the config, such as `model.head.loss_cls`, for error messages."""

    place = ""


def with_places(value: Any, place: str = "") -> Any:
    """A deep copy of `value` in which every dict is a `Section`."""
    if isinstance(value, Mapping):
        section = Section({k: with_places(v, f"{place}.{k}".lstrip(".")) for k, v in value.items()})
        section.place = place
        return section
    if isinstance(value, list | tuple):
        items = [with_places(item, f"{place}.{index}") for index, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    return value


def place_of(spec: object, default: str) -> str:
    return getattr(spec, "place", "") or default


def call_with(target: Callable[..., T], spec: Spec, place: str = "", /, **inferred: Any) -> T:
    """Call `target` with the keys of `spec`, and with those of `inferred` that it has a parameter for.

    A wrong key, a value of the wrong kind and a value that `target` rejects all raise an
    `InputError` that starts with the place in the config.
    """
    name = getattr(target, "__name__", str(target))
    place = place_of(spec, place or name)
    parameters, takes_any = parameters_of(target)
    inferred = {key: value for key, value in inferred.items() if key in parameters}
    settable = [key for key in parameters if key not in inferred]
    for key, value in spec.items():
        if key in inferred:
            raise InputError(f"{place}.{key}: this is worked out for you. Remove it from the config.")
        if key not in parameters and not takes_any:
            hint = did_you_mean(key, settable) or (
                f" It takes: {', '.join(settable) or 'nothing'}."
                " If the key comes from a base config, add `_delete_=True` to this dict."
            )
            raise InputError(f"{place}.{key}: {name} has no argument {key!r}.{hint}")
        if key in parameters:
            check_kind(value, parameters[key].annotation, f"{place}.{key}")
    for key in settable:
        if key not in spec and parameters[key].default is inspect.Parameter.empty:
            raise InputError(f"{place}: {name} needs the argument {key!r}.")
    try:
        return target(**spec, **inferred)
    except (ValueError, TypeError, KeyError, AssertionError) as error:
        raise InputError(f"{place}: {one_line(error)}.") from error


def parameters_of(target: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """The named parameters of `target`, and whether it takes any others.

    A class that takes `**kwargs` is assumed to pass them to its base class.
    """
    functions = [target]
    if isinstance(target, type):
        bases = [base for base in target.__mro__ if base.__module__ not in ("builtins", "torch.nn.modules.module")]
        functions = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    found: dict[str, inspect.Parameter] = {}
    takes_any = False
    for depth, function in enumerate(functions):
        parameters = list(inspect.signature(function).parameters.values())[isinstance(target, type) :]
        for parameter in parameters:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                # The subclass may fill in what its base class requires.
                optional = depth > 0 and parameter.default is parameter.empty
                found.setdefault(parameter.name, parameter.replace(default=None) if optional else parameter)
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if not takes_any:
            break
    return found, takes_any


def check_kind(value: Any, annotation: Any, place: str) -> None:
    if not _fits(value, annotation):
        raise InputError(f"{place}: expected {_describe(annotation)}, got {value!r}.")


def require(condition: object, message: str) -> None:
    """Reject an argument's value from inside a constructor. `call_with` adds the place."""
    if not condition:
        raise ValueError(message)


def _fits(value: Any, annotation: Any) -> bool:
    """Whether a config value suits a plain annotation. One that is not understood accepts anything."""
    origin, members = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, member) for member in members)
    if origin is Literal:
        return value in members
    if origin in (list, tuple, Sequence):
        item = members[0] if len(members) == 1 else Any
        return isinstance(value, list | tuple) and all(_fits(element, item) for element in value)
    if origin in (dict, Mapping):
        return isinstance(value, Mapping)
    if origin in (int, float):
        return isinstance(value, int | origin) and not isinstance(value, bool)
    if origin in (bool, str, types.NoneType):
        return isinstance(value, origin)
    return getattr(origin, "__name__", "") != "Tensor"


def _describe(annotation: Any) -> str:
    origin, members = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(filter(None, map(_describe, members)))
    if origin is Literal:
        return " or ".join(map(repr, members))
    if origin in (list, tuple, Sequence):
        item = _describe(members[0]) if len(members) == 1 else ""
        return f"a list with each item {item}" if item else "a list"
    words = {
        int: "a whole number",
        float: "a number",
        bool: "True or False",
        str: "text",
        types.NoneType: "None",
    }
    return "a dict" if origin in (dict, Mapping) else words.get(origin, "")
