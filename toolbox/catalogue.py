"""What is installed, as plain facts: for `tbx list`, and for a reference page."""

import ast
import inspect
import re
from pathlib import Path
from typing import Any, NamedTuple

from toolbox.arguments import parameters_of
from toolbox.config.files import plugin_configs, shipped_configs
from toolbox.errors import InputError, did_you_mean
from toolbox.plugins import CORE, installed_plugins
from toolbox.registry import KINDS

CONFIGS = "configs"
# What the toolbox passes to a constructor that names it, and a config therefore cannot set.
INFERRED = {
    "models": ("classes", "max_objects", "learnt_objects", "object_sizes", "about_fields"),
    "necks": ("in_channels", "in_strides"),
    "heads": ("num_classes", "classes", "in_channels", "strides", "box_type", "assigner", "sampler", "object_sizes"),
    "field_branches": ("num_classes", "in_channels", "strides", "box_type", "about"),
    "roi_extractors": ("in_channels", "strides"),
    "coders": ("box_type",),
    "priors": ("strides", "box_type", "object_sizes"),
    "losses": ("box_type",),
    "datasets": ("box_type", "learnt_fields"),
    "loops": ("runner", "batches", "workers", "max_iters", "val_interval", "scorer"),
    "optimizers": ("params",),
    "optim_wrappers": ("model",),
    "schedulers": ("optimizer",),
    "vis_backends": ("save_dir", "iteration"),
}


class Argument(NamedTuple):
    name: str
    annotation: str  # empty if there is none
    default: str | None  # as source; None if the argument is required
    inferred: bool


class Entry(NamedTuple):
    """A registered name, or a config."""

    name: str
    package: str
    source: str  # the module that registered it, or the config as `_base_` would name it
    doc: str
    arguments: tuple[Argument, ...] = ()

    @property
    def summary(self) -> str:
        """The first sentence."""
        return re.split(r"(?<!\bal)(?<!e\.g)\. ", " ".join(self.doc.split("\n\n")[0].split()))[0].removesuffix(".")


def kinds() -> list[str]:
    return [CONFIGS, *KINDS]


def kind_named(word: str) -> str:
    """The singular and any case will do."""
    wanted = word.lower().replace("-", "_")
    if kind := next((name for name in (wanted, f"{wanted}s", f"{wanted}es") if name in kinds()), ""):
        return kind
    raise InputError(f"There is no kind {word!r}.{did_you_mean(wanted, kinds())} They are: {', '.join(kinds())}.")


def entries(kind: str) -> list[Entry]:
    """Everything of one of `kinds()`, ours first. A name that two packages have taken comes twice."""
    if kind == CONFIGS:
        return _configs()
    found = [
        Entry(name, claim.package, claim.module, _doc(claim.target), _arguments(claim.target, kind))
        for name in KINDS[kind].names()
        for claim in KINDS[kind].claims(name)
    ]
    return sorted(found, key=lambda entry: (entry.package != CORE, entry.package))


def _configs() -> list[Entry]:
    ours, theirs = shipped_configs(), plugin_configs()
    found = [Entry(stem, CORE, f"toolbox::{f.parent.name}/{f.name}", _config_doc(f)) for stem, f in ours.items()]
    packages = {plugin.top_level: plugin.package for plugin in installed_plugins()}
    stems = [*ours, *(file.stem for file in theirs.values())]
    for full, file in theirs.items():
        name = file.stem if stems.count(file.stem) == 1 else full
        found.append(Entry(name, packages[full.partition("::")[0]], full, _config_doc(file)))
    return found


def _config_doc(file: Path) -> str:
    try:
        return ast.get_docstring(ast.parse(file.read_bytes())) or ""
    except (SyntaxError, ValueError, OSError):
        return "This file cannot be read, and `tbx config` says why."


def _doc(target: Any) -> str:
    """Not `inspect.getdoc`, by which a part without a docstring would be described as `nn.Module` is."""
    doc = inspect.cleandoc(target.__doc__ or "")
    # These libraries go on for pages, in markup for their own sites.
    borrowed = getattr(target, "__module__", "").startswith(("torch.", "mmengine."))
    return doc.partition("\n\n")[0] if borrowed else doc


def _arguments(target: Any, kind: str) -> tuple[Argument, ...]:
    if kind in ("formats", "fields", "tasks", "runners"):  # no config builds these
        return ()
    return tuple(
        Argument(name, _annotation(each.annotation), _default(each.default), name in INFERRED.get(kind, ()))
        for name, each in parameters_of(target)[0].items()
    )


def _annotation(annotation: Any) -> str:
    if annotation is inspect.Parameter.empty:
        return ""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    without_modules = re.sub(r"(?<!['\w.])(?:[a-z_]\w*\.)+(?=\w)", "", text)
    return without_modules.replace("Mapping[str, Any]", "dict")


def _default(value: Any) -> str | None:
    return None if value is inspect.Parameter.empty else repr(value)
