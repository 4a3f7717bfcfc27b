"""One registry for each kind of part. Add to one with `@LOSSES.register_module()`."""

import functools
import logging
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

import mmengine.registry

from toolbox.arguments import Section, Spec, call_with, place_of
from toolbox.errors import InputError, did_you_mean, one_line

logger = logging.getLogger(__name__)

KINDS: dict[str, "Registry"] = {}
"""Every registry, by the name that `tbx list` knows it by."""


class UnknownTypeError(InputError):
    """A `type` that nothing has registered."""


class Registry(mmengine.registry.Registry):
    """An mmengine registry that builds registered names only, and checks their arguments first.

    mmengine's own imports any dotted name that it is given, which would let a checkpoint run code.
    """

    def __init__(self, name: str, singular: str, location: str, provides: Sequence[str] = ()) -> None:
        super().__init__(name, scope="toolbox")
        self._singular = singular
        self._location = location
        self._provides = provides
        KINDS[name] = self

    def names(self) -> list[str]:
        self._load()
        return sorted(self.module_dict)

    def get(self, key: str) -> Any:
        self._load()
        return self.module_dict.get(key)

    def lookup(self, spec: Spec) -> Any:
        """The class that `spec["type"]` names."""
        place = place_of(spec, self._singular)
        if not isinstance(spec, Mapping) or not isinstance(spec.get("type"), str):
            hint = f"Write dict(type=...) with a name from `tbx list {self.name}`."
            raise InputError(f"{place}: {spec!r} has no 'type'. {hint}")
        target = self.get(spec["type"])
        if target is None:
            raise UnknownTypeError(
                f"{place}: {spec['type']!r} is not a registered {self._singular}."
                f"{did_you_mean(spec['type'], self.names())} See `tbx list {self.name}`."
            )
        return target

    def build(self, cfg: Spec, **inferred: Any) -> Any:
        """Build `cfg["type"]`. It receives those of `inferred` that it has a parameter for."""
        target = self.lookup(cfg)
        arguments = Section({key: value for key, value in cfg.items() if key != "type"})
        place = place_of(cfg, cfg["type"])
        part = call_with(target, arguments, place, **inferred)
        if missing := [name for name in self._provides if not hasattr(part, name)]:
            raise InputError(
                f"{place}: {cfg['type']} has no {' or '.join(missing)}, which a {self._singular} needs."
                " docs/architecture.md names the base class of each kind."
            )
        return part

    def _register_module(self, module: Any, module_name: Any = None, force: bool = False) -> None:
        # Our own parts come first, so that `force` replaces one and a clash is reported where it is made.
        if not module.__module__.startswith(("toolbox.", "torch.", "mmengine.")):
            import_module(self._location)
        super()._register_module(module, module_name, force)

    def _load(self) -> None:
        import_module(self._location)
        _load_plugins()


@functools.cache
def _plugins_to_load() -> list[Any]:
    return list(entry_points(group="toolbox.plugins"))


def _load_plugins() -> None:
    # Popping first lets a plugin use the registries while it is being imported.
    waiting = _plugins_to_load()
    while waiting:
        plugin = waiting.pop(0)
        try:
            plugin.load()
        except Exception as error:
            logger.warning("Plugin %r (%s) failed to load: %s.", plugin.name, plugin.value, one_line(error))


MODELS = Registry("models", "model", "toolbox.models")
BACKBONES = Registry("backbones", "backbone", "toolbox.models", ["out_channels", "strides"])
NECKS = Registry("necks", "neck", "toolbox.models", ["out_channels", "strides"])
HEADS = Registry("heads", "head", "toolbox.models", ["loss", "decode"])
ASSIGNERS = Registry("assigners", "assigner", "toolbox.models", ["assign", "__call__"])
SAMPLERS = Registry("samplers", "sampler of proposals", "toolbox.models")
ROI_EXTRACTORS = Registry("roi_extractors", "RoI extractor", "toolbox.models", ["out_features"])
CODERS = Registry("coders", "coder", "toolbox.models", ["encode", "decode", "code_size", "box_type", "reference"])
PRIORS = Registry("priors", "prior generator", "toolbox.models")
LOSSES = Registry("losses", "loss", "toolbox.models")
DATASETS = Registry("datasets", "dataset", "toolbox.data.datasets")
TRANSFORMS = Registry("transforms", "transform", "toolbox.data.transforms", ["output_size", "per_batch"])
FORMATS = Registry("formats", "format", "toolbox.data.formats")
METRICS = Registry("metrics", "metric", "toolbox.evaluation")
HOOKS = Registry("hooks", "hook", "toolbox.engine.hooks", ["priority", "get_triggered_stages"])
OPTIMIZERS = Registry("optimizers", "optimizer", "toolbox.engine.optim")
OPTIM_WRAPPERS = Registry("optim_wrappers", "optimizer wrapper", "toolbox.engine.optim")
PARAM_SCHEDULERS = Registry("schedulers", "scheduler", "toolbox.engine.optim")
VISBACKENDS = Registry("vis_backends", "logging backend", "toolbox.engine.dashboards")
