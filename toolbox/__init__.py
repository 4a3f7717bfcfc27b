"""Train detectors from a config: `toolbox.train(...)`, then `toolbox.load(checkpoint)(images)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolbox import ops
    from toolbox.apis import evaluate, load, train

__version__ = "0.1.0"
__all__ = ["evaluate", "load", "ops", "train"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `tbx --help` should not pay.
    if name == "ops":
        return import_module("toolbox.ops")
    if name in __all__:
        return getattr(import_module("toolbox.apis"), name)
    raise AttributeError(f"module 'toolbox' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
