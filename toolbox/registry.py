"""One registry for each kind of part. Add to one with `@LOSSES.register_module()`."""

import inspect
import logging
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import mmengine.registry

from toolbox.arguments import Section, Spec, call_with, place_of
from toolbox.errors import InputError, did_you_mean, one_line
from toolbox.plugins import CORE, Plugin, installed_plugins, plugin_of

logger = logging.getLogger(__name__)

KINDS: dict[str, "Registry"] = {}
"""Every registry, by the name that `tbx list` knows it by."""

_importing: list[Plugin] = []


class UnknownTypeError(InputError):
    """A `type` that nothing has registered."""

    kind = name = ""


class NameClashError(InputError):
    """A name that two packages have registered."""


class Claim(NamedTuple):
    """One registration of a name."""

    target: Any
    module: str  # that registered it
    plugin: Plugin | None
    force: bool

    @property
    def is_core(self) -> bool:
        return self.module.startswith("toolbox.")

    @property
    def package(self) -> str:
        """A distribution or, for a part from `custom_imports`, a module."""
        return self.plugin.package if self.plugin else CORE if self.is_core else self.module


class Registry(mmengine.registry.Registry):
    """An mmengine registry that builds registered names only, and checks their arguments first.

    mmengine's own imports any dotted name that it is given, which would let a checkpoint run code.
    """

    def __init__(self, name: str, singular: str, location: str, provides: Sequence[str] = ()) -> None:
        super().__init__(name, scope="toolbox")
        self.singular = singular
        self._location = location
        self._provides = provides
        self._claims: dict[str, list[Claim]] = {}
        KINDS[name] = self

    def names(self) -> list[str]:
        self._load()
        return sorted(self.module_dict)

    def get(self, key: str) -> Any:
        if len(claims := self.claims(key)) > 1:
            raise self._clash(key, claims)
        return self.module_dict.get(key)

    def claims(self, name: str) -> list[Claim]:
        """Who has registered `name`, less those that `force` has replaced. More than one is a clash."""
        self._load()
        return self._standing(name)

    def lookup(self, spec: Spec) -> Any:
        """The class that `spec["type"]` names."""
        place = place_of(spec, self.singular)
        if not isinstance(spec, Mapping) or not isinstance(spec.get("type"), str):
            hint = f"Write dict(type=...) with a name from `tbx list {self.name}`."
            raise InputError(f"{place}: {spec!r} has no 'type'. {hint}")
        target = self.get(spec["type"])
        if target is None:
            broken = " or ".join(sorted({plugin.package for plugin in installed_plugins() if plugin.failure}))
            error = UnknownTypeError(
                f"{place}: {spec['type']!r} is not a registered {self.singular}."
                f"{did_you_mean(spec['type'], self.names())} See `tbx list {self.name}`."
                + (f" It may be in {broken}, which failed to load." if broken else "")
            )
            error.kind, error.name = self.name, spec["type"]
            raise error
        return target

    def build(self, cfg: Spec, **inferred: Any) -> Any:
        """Build `cfg["type"]`. It receives those of `inferred` that it has a parameter for."""
        target = self.lookup(cfg)
        arguments = Section({key: value for key, value in cfg.items() if key != "type"})
        place = place_of(cfg, cfg["type"])
        part = call_with(target, arguments, place, **inferred)
        if missing := [name for name in self._provides if not hasattr(part, name)]:
            raise InputError(
                f"{place}: {cfg['type']} has no {' or '.join(missing)}, which a {self.singular} needs."
                " docs/architecture.md names the base class of each kind."
            )
        return part

    def _register_module(self, module: Any, module_name: Any = None, force: bool = False) -> None:
        if not callable(module):
            raise TypeError(f"Only a class or a function can be registered, not {module!r}.")
        claim = Claim(module, _registering_module(), None, force)
        if not claim.is_core:
            import_module(self._location)  # our own parts come first, so that `force` replaces one
            claim = claim._replace(plugin=plugin_of(claim.module) or (_importing[-1] if _importing else None))
            if not claim.plugin:
                _load_plugins()
        for name in [module_name] if isinstance(module_name, str) else module_name or [module.__name__]:
            self._add(name, claim)

    def _add(self, name: str, claim: Claim) -> None:
        # A module that is imported again, or a notebook's cell that is run again, replaces its own part.
        earlier = [each for each in self._claims.get(name, []) if _definition(each) != _definition(claim)]
        if claim.force:
            earlier = [each for each in earlier if claim.plugin and each.package != claim.package]
        elif earlier and (not claim.plugin or any(each.package == claim.package for each in earlier)):
            raise self._clash(name, [*earlier, claim])
        # Between installed packages, the error waits until the name is used: the rest of both still works.
        self._settle(name, [*earlier, claim])
        if len(claims := self._standing(name)) > 1:
            logger.warning("%s", self._clash(name, claims))

    def _withdraw(self, plugin: Plugin) -> None:
        for name, claims in list(self._claims.items()):
            if any(claim.plugin is plugin for claim in claims):
                self._settle(name, [claim for claim in claims if claim.plugin is not plugin])

    def _settle(self, name: str, claims: list[Claim]) -> None:
        self._claims[name] = claims
        if claims:
            self.module_dict[name] = self._standing(name)[0].target
        else:
            del self.module_dict[name]

    def _standing(self, name: str) -> list[Claim]:
        claims = self._claims.get(name, [])
        return [claim for claim in claims if claim.force] or claims

    def _clash(self, name: str, claims: Sequence[Claim]) -> NameClashError:
        owners = " and by ".join(
            claim.module if claim.package == claim.module else f"{claim.package} (in {claim.module})"
            for claim in claims
        )
        return NameClashError(
            f"The {self.singular} {name!r} is registered by {owners}."
            " Rename one, uninstall one, or register the one that should win with force=True."
        )

    def _load(self) -> None:
        import_module(self._location)
        _load_plugins()


def _registering_module() -> str:
    """Not the part's own `__module__`, since a package may register another library's class."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, mmengine.registry.Registry.__module__):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "__main__") if frame else "__main__"


def _definition(claim: Claim) -> tuple[str, Any]:
    return claim.module, getattr(claim.target, "__qualname__", claim.target)


def _load_plugins() -> None:
    for plugin in installed_plugins():
        if plugin.tried:
            continue
        plugin.tried = True  # first, which lets a plugin use the registries while it is being imported
        _importing.append(plugin)
        try:
            plugin.entry.load()
        except (Exception, SystemExit) as error:
            plugin.failure = f"{type(error).__name__}: {one_line(error)}"
            for registry in KINDS.values():
                registry._withdraw(plugin)
            logger.warning(
                'Plugin %r of %s failed to load, so its parts are left out (%s). `python -c "import %s"` shows where.',
                *(plugin.entry.name, plugin.package, plugin.failure, plugin.module),
            )
        finally:
            _importing.pop()


TASKS = Registry("tasks", "task", "toolbox.tasks")
FIELDS = Registry("fields", "field", "toolbox.structures")
MODELS = Registry("models", "model", "toolbox.models")
BACKBONES = Registry("backbones", "backbone", "toolbox.models", ["out_channels", "strides"])
NECKS = Registry("necks", "neck", "toolbox.models", ["out_channels", "strides"])
HEADS = Registry("heads", "head", "toolbox.models", ["loss", "decode"])
FIELD_BRANCHES = Registry("field_branches", "field branch", "toolbox.models", ["loss", "decode"])
ASSIGNERS = Registry("assigners", "assigner", "toolbox.models", ["assign", "__call__"])
SAMPLERS = Registry("samplers", "sampler of proposals", "toolbox.models")
ROI_EXTRACTORS = Registry("roi_extractors", "RoI extractor", "toolbox.models", ["out_features"])
CODERS = Registry("coders", "coder", "toolbox.models", ["encode", "decode", "code_size", "box_type", "reference"])
PRIORS = Registry("priors", "prior generator", "toolbox.models")
LOSSES = Registry("losses", "loss", "toolbox.models")
DATASETS = Registry("datasets", "dataset", "toolbox.tasks")
TRANSFORMS = Registry("transforms", "transform", "toolbox.data.transforms", ["output_size", "per_batch"])
FORMATS = Registry("formats", "format", "toolbox.data.formats")
METRICS = Registry("metrics", "metric", "toolbox.tasks")
RUNNERS = Registry("runners", "runner", "toolbox.apis.configured")
LOOPS = Registry("loops", "loop", "toolbox.engine.loops", ["run"])
HOOKS = Registry("hooks", "hook", "toolbox.engine.hooks", ["priority", "get_triggered_stages"])
OPTIMIZERS = Registry("optimizers", "optimizer", "toolbox.engine.optim")
OPTIM_WRAPPERS = Registry("optim_wrappers", "optimizer wrapper", "toolbox.engine.optim")
PARAM_SCHEDULERS = Registry("schedulers", "scheduler", "toolbox.engine.optim")
VISBACKENDS = Registry("vis_backends", "logging backend", "toolbox.engine.dashboards")
