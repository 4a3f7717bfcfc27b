"""Slow imports, for modules that also serve commands which need none of them.

`torch` and `av` are imported when an attribute is first read. `Tensor` and `Device` are for annotations alone.
"""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["Device", "Tensor", "av", "exporting", "torch"]


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # which `inspect`, `copy` and the like ask of anything
            raise AttributeError(name)
        return getattr(import_module(self.__name__), name)


if TYPE_CHECKING:
    import av
    import torch
    from torch import Tensor

    Device = torch.device | str
else:
    av, torch, Tensor, Device = _Deferred("av"), _Deferred("torch"), Any, Any


def exporting(package: str, names: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports each module of `names` when one of its names is first read."""

    def exported(name: str) -> Any:
        for module in (module for module, own in names.items() if name in own):
            value = vars(import_module(package))[name] = getattr(import_module(module), name)
            return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return exported
