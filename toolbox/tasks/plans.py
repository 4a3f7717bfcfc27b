"""A config that is fitted to a dataset: what was asked for, and each choice with its reason."""

import keyword
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from toolbox.config import apply_overrides, load_config
from toolbox.config.overrides import DELETE, merged, plain, value_at

WIDTH = 120
USUAL_WORK = 100_000  # billions of operations, which two cores do in a quarter of an hour


@dataclass(frozen=True)
class Start:
    """`--load-from`."""

    source: str
    config: Mapping[str, Any]  # that it was trained with


@dataclass(frozen=True)
class Request:
    data: str
    train_split: str | None
    val_split: str | None
    seconds: float
    prefer: Literal["accuracy", "speed"]
    learn: str | None  # --task
    on_cpu: bool
    gflops: float  # of the device, in products of matrices
    cache_mb: int = 4096  # the memory that decoded images or tokens may take
    bands: Sequence[int] | None = None

    @property
    def work(self) -> float:
        """The billions of operations that there is time for."""
        return self.seconds * self.gflops

    @property
    def dataset_keys(self) -> dict[str, Any]:
        keys: dict[str, Any] = {
            "train_dataloader.dataset.data_root": self.data,
            "train_dataloader.dataset.split": self.train_split,
        }
        keys |= {"val_dataloader.dataset.split": self.val_split, "train_dataloader.dataset.bands": self.bands}
        return {key: value for key, value in keys.items() if value is not None}


@dataclass
class Plan:
    base: str  # a shipped config, as `_base_` names it
    reason: str  # for that
    views: int = 1
    """How many forms of each image cost more when they are first seen, since something then keeps them."""

    rival: "tuple[Plan, str] | None" = None
    """The plan under the other `--prefer`, and an image on which to time both."""

    warnings: list[str] = field(default_factory=list)
    choices: list[tuple[str, dict[str, Any]]] = field(default_factory=list)

    def choose(self, reason: str, keys: Mapping[str, Any]) -> None:
        """Set dotted `keys`. Lists are replaced and dicts merged, as in any config."""
        self.choices.append((reason, dict(keys)))

    def start_from(self, start: Start, batch: int) -> None:
        """Take its model, and its optimizer at the rate for a `batch` of this size."""
        model, wrapper = start.config["model"], start.config["optim_wrapper"]
        if value_at(model, "backbone.init_cfg"):
            model = merged(model, {"backbone": {"init_cfg": None}})
        self.choose("The weights to start from.", {"load_from": start.source})
        self.choose("Their model.", {"model": {DELETE: True, **model}})
        if start.config["val_dataloader"].get("batch_size") == 1:
            self.choose("It predicts each image alone.", {"val_dataloader.batch_size": 1})
        wrapper = {key: value for key, value in wrapper.items() if value != "bfloat16"}  # which suited their machine
        share = min(batch / start.config["global_batch_size"], 1)
        rate = wrapper["optimizer"].get("lr", 1e-3) * (share if wrapper["optimizer"]["type"] == "SGD" else share**0.5)
        wrapper = merged(wrapper, {"optimizer": {"lr": float(f"{rate:.2g}")}})
        reason = "Their optimizer, at no more than the rate that they learnt at, and less for a smaller batch."
        self.choose(reason, {"optim_wrapper": {DELETE: True, **wrapper}, "global_batch_size": batch})

    def config(self) -> dict[str, Any]:
        config = load_config(self.base)
        for _, keys in self.choices:
            config = apply_overrides(config, keys)
        return config

    def text(self) -> str:
        """The config's file, with each reason above the first key that it explains."""
        tree: dict[str, Any] = {}
        reasons: dict[str, list[str]] = {}
        for reason, keys in self.choices:
            reasons.setdefault(next(iter(keys)), []).append(reason)
            for key, value in keys.items():
                *path, last = key.split(".")
                node = tree
                for part in path:
                    node[part] = node.get(part) or {}
                    node = node[part]
                node[last] = plain(value, key)
        lines = [*_comment(" ".join([self.reason, *self.warnings]), ""), f"_base_ = {self.base!r}"]
        for key, value in tree.items():
            lines += ["", *_lines(f"{key} = ", value, key, reasons, "")]
        return "\n".join(lines) + "\n"


def _lines(start: str, value: Any, place: str, reasons: Mapping[str, list[str]], indent: str) -> list[str]:
    lines, end = _comment(" ".join(reasons.get(place, ())), indent), "," if indent else ""
    whole = f"{indent}{start}{_source(value)}{end}"
    explained_within = any(key.startswith(f"{place}.") for key in reasons)
    if not (isinstance(value, list) or _has_keywords(value)) or (len(whole) <= WIDTH and not explained_within):
        return [*lines, whole]
    keyed = isinstance(value, dict)
    lines.append(f"{indent}{start}{'dict(' if keyed else '['}")
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        lines += _lines(f"{key}=" if keyed else "", item, f"{place}.{key}", reasons, indent + "    ")
    return [*lines, f"{indent}{')' if keyed else ']'}{end}"]


def _source(value: Any) -> str:
    if _has_keywords(value):
        return f"dict({', '.join(f'{key}={_source(item)}' for key, item in value.items())})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_source(key)}: {_source(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_source, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _has_keywords(value: Any) -> bool:
    """Keys may come from a stranger's checkpoint, and must not become code."""
    return isinstance(value, dict) and all(str(key).isidentifier() and not keyword.iskeyword(key) for key in value)


def _comment(text: str, indent: str) -> list[str]:
    """A reason may quote a class's name, which must not get out of the comment."""
    plain = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(plain, WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
