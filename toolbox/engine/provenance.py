"""Which plugin each of a config's names came from. A checkpoint records it, so as to say what it lacks elsewhere."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from toolbox.arguments import Spec
from toolbox.engine.checkpoint import Checkpoint
from toolbox.errors import InputError
from toolbox.plugins import installed_plugins
from toolbox.registry import KINDS, UnknownTypeError

logger = logging.getLogger(__name__)

FIELDS = ("kind", "name", "package", "version")


def plugin_parts(config: Spec) -> list[dict[str, str]]:
    """The `FIELDS` of each `type` in `config` that a plugin has registered."""
    return [
        dict(zip(FIELDS, (kind, name, claim.plugin.package, claim.plugin.version), strict=True))
        for name in sorted(set(_types(config)))
        for kind, registry in KINDS.items()
        for claim in registry.claims(name)
        if claim.plugin
    ]


@contextmanager
def naming_missing_plugins(checkpoint: Checkpoint, source: object) -> Iterator[None]:
    """Turns an unknown `type` into word of the plugin that had it, if the checkpoint records one."""
    try:
        yield
    except UnknownTypeError as error:
        parts = _recorded(checkpoint)
        part = next((each for each in parts if (each["kind"], each["name"]) == (error.kind, error.name)), None)
        if part is None:
            raise
        installed = [plugin for plugin in installed_plugins() if plugin.package == part["package"]]
        if not installed:
            problem = "It is not installed. Install it, if you trust it."
        elif failure := next((plugin.failure for plugin in installed if plugin.failure), ""):
            problem = f"It is installed, but failed to load ({failure})."
        else:
            problem = f"The installed version, {installed[0].version}, does not register that name."
        absent = {each["package"] for each in parts} - {part["package"], *(p.package for p in installed_plugins())}
        raise InputError(
            f"{source}: its {KINDS[error.kind].singular} {error.name!r} needs the plugin {part['package']}"
            f" {part['version']}. {problem}"
            + (f" Its run also used {' and '.join(sorted(absent))}, not installed here." if absent else "")
        ) from error


def warn_of_stand_ins(checkpoint: Checkpoint, model: Spec, source: object) -> None:
    """A name that is now another package's may load the weights, and compute something else."""
    used = set(_types(model))
    for part in _recorded(checkpoint):
        for claim in KINDS[part["kind"]].claims(part["name"]) if part["name"] in used else ():
            if claim.package != part["package"]:
                logger.warning(
                    "%s was trained with the %r of the plugin %s, and runs here with that of %s.",
                    *(source, part["name"], part["package"], claim.package),
                )


def _recorded(checkpoint: Checkpoint) -> list[dict[str, str]]:
    """The record only serves messages, so one that is absent or malformed stops nothing."""
    parts = checkpoint.get("meta", {}).get("plugins")
    return [
        part
        for part in (parts if isinstance(parts, list) else [])
        if isinstance(part, dict) and all(isinstance(part.get(key), str) for key in FIELDS) and part["kind"] in KINDS
    ]


def _types(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        if isinstance(value.get("type"), str):
            yield value["type"]
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _types(item)
