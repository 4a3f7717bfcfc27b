"""Walks through a foreign config so that no key is passed over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toolbox.arguments import Spec, check_kind, parameters_of
from toolbox.errors import InputError

REQUIRED: Any = object()


@dataclass
class Ledger:
    notes: list[str] = field(default_factory=list)  # how training will differ
    sections: list["Options"] = field(default_factory=list)

    def close(self) -> None:
        """Refuse or note each key that nothing has asked for."""
        for section in self.sections:
            for key, value in section.unread.items():
                section.cannot(key, f"{value!r:.60} is not supported")


class Options:
    """One dict of the config. With `training`, what cannot be honoured in it is noted, and otherwise refused."""

    def __init__(self, values: Any, place: str, ledger: Ledger, training: bool = False) -> None:
        check_kind(values, Spec | None, place)
        self.given: Mapping[str, Any] = values or {}
        self.place, self.ledger, self.training = place, ledger, training
        self.unread = {key: value for key, value in self.given.items() if key not in ("_scope_", "init_cfg")}
        ledger.sections.append(self)

    def __bool__(self) -> bool:
        return bool(self.given)

    def take(self, key: str, default: Any = REQUIRED, kind: Any = Any) -> Any:
        self.unread.pop(key, None)
        if (value := self.given.get(key, default)) is REQUIRED:
            raise InputError(f"{self._at(key)}: the config has none.")
        check_kind(value, kind, self._at(key))
        return value

    def numbers(self, key: str, default: Any, *shapes: tuple[int, ...]) -> Any:
        """A number or nested lists of them, of one of the `shapes`, in which -1 is any length above 0."""
        value = self.take(key, default)
        try:
            array = np.array(value)
        except ValueError:
            array = np.array(None)
        for shape in shapes if array.dtype.kind in "iuf" and array.size else ():
            if len(shape) == array.ndim and all(n in (-1, found) for n, found in zip(shape, array.shape, strict=True)):
                return value
        raise InputError(f"{self._at(key)}: {value!r:.60} is not of a form that this key takes.")

    def strides(self, key: str, default: Any = REQUIRED) -> list[int]:
        """Each may be written as a pair."""
        pairs = np.array(self.numbers(key, default, (-1,), (-1, 2))).T.reshape(-1, len(self.given.get(key, default)))
        if (pairs != pairs[0]).any() or pairs.min() <= 0:
            self.cannot(key, "a stride is above 0, and the same across and down")
        return pairs[0].tolist()

    def part(self, key: str, default: Any = None, training: bool = False) -> "Options":
        return Options(self.take(key, default), self._at(key), self.ledger, self.training or training)

    def parts(self, key: str, training: bool = False) -> list["Options"]:
        """A list of dicts, which may also be written as one."""
        value = self.take(key, None) or []
        items = value if isinstance(value, list | tuple) else [value]
        training = self.training or training
        return [Options(item, self._at(f"{key}.{n}"), self.ledger, training) for n, item in enumerate(items)]

    def name(self) -> str:
        """The `type`, without its scope."""
        return self.take("type", kind=str).rpartition(".")[2]

    def kind(self, *known: str, instead: str = "It is left out") -> str | None:
        """The name if it is a known one. None means that it was noted."""
        if (name := self.name()) in known:
            return name
        self.skip_rest()
        advice = instead if self.training else f"These are: {', '.join(known)}"
        self.cannot("type", f"{name} is not supported. {advice}")
        return None

    def carry(self, *keys: str, **defaults: Any) -> dict[str, Any]:
        """Keys that mean the same here: those that are given, and those whose default over there is not ours."""
        given = {key: self.take(key) for key in keys if key in self.given}
        return given | {key: self.take(key, default) for key, default in defaults.items()}

    def expect(self, training: bool = False, **only: Any) -> None:
        """Keys of which we support one value, which is also their default."""
        for key, wanted in only.items():
            value = self.take(key, wanted)
            if (list(value) if isinstance(value, tuple) else value) != wanted:
                self.cannot(key, f"{value!r:.60} is not supported, only {wanted!r}", training)

    def skip(self, *keys: str) -> None:
        """Keys that are worked out here, or that change no result."""
        for key in keys:
            self.unread.pop(key, None)

    def skip_rest(self) -> None:
        self.unread.clear()

    def cannot(self, key: str, problem: str, training: bool = False) -> None:
        if not (self.training or training):
            raise InputError(f"{self._at(key)}: {problem}. It would change the predictions, so nothing was imported.")
        self.ledger.notes.append(f"{self._at(key)}: {problem}.")

    def _at(self, key: str) -> str:
        return f"{self.place}.{key}".lstrip(".")


def lean(registry: Any, spec: Spec) -> dict[str, Any]:
    """`spec` without the arguments that are at our defaults."""
    parameters = parameters_of(registry.get(spec["type"]))[0]

    def is_default(key: str, value: Any) -> bool:
        default = parameters[key].default if key in parameters else REQUIRED
        return default == value or (isinstance(value, list) and default == tuple(value))

    return {key: value for key, value in spec.items() if not is_default(key, value)}
