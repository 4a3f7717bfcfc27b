"""Opens MMDetection's checkpoints, which hold pickled objects, without running any of their code."""

import io
import pickle
import warnings
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from toolbox import storage
from toolbox.errors import InputError

_BUILDERS: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch", "Size"): torch.Size,
    ("torch._utils", "_rebuild_tensor"): torch._utils._rebuild_tensor,
    ("torch._utils", "_rebuild_tensor_v2"): torch._utils._rebuild_tensor_v2,
    ("torch._utils", "_rebuild_parameter"): torch._utils._rebuild_parameter,
}


class NoWeightsError(InputError):
    """A file that holds no detector of MMDetection's."""


@dataclass(frozen=True)
class Foreign:
    weights: dict[str, Tensor]
    classes: list[str] | None
    config: str | None  # the resolved config of its run, as source


class _Inert(dict[Any, Any]):
    """Stands for any class or function that a file names, and for whatever that would return."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> "_Inert":
        return _Inert()

    def __setstate__(self, state: Any) -> None:
        pass

    append = extend = add = __setstate__


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is given, so it gets a wrapper of its own.
        return partial(_BUILDERS[module, name]) if (module, name) in _BUILDERS else _Inert


def read_foreign(location: storage.Location, name: str) -> Foreign:
    """`name` is what the user called the file."""
    content = _load(storage.local_file(location, "the weights").read_bytes(), name)
    content = content if isinstance(content, dict) else {}
    stored, meta = content.get("state_dict", content), content.get("meta")
    items = stored.items() if isinstance(stored, dict) else ()
    weights = {str(key).removeprefix("module."): value for key, value in items}
    if not any(key.startswith(("bbox_head.", "roi_head.bbox_head.")) for key in weights):
        raise NoWeightsError(f"{name}: it holds no detector from MMDetection or MMRotate. Name a checkpoint of theirs.")
    if strays := [key for key, value in weights.items() if not isinstance(value, Tensor)]:
        raise InputError(f"{name}: {strays[0]} is not a plain tensor. Save the state dict of an unquantised model.")

    meta = meta if isinstance(meta, dict) else {}
    about_data = meta["dataset_meta"] if isinstance(meta.get("dataset_meta"), dict) else meta
    classes: Any = about_data.get("classes", about_data.get("CLASSES"))
    named = isinstance(classes, list | tuple) and all(isinstance(each, str) for each in classes)
    config = meta.get("cfg")
    return Foreign(
        {key: value.detach().float() if value.is_floating_point() else value for key, value in weights.items()},
        list(classes) if named else None,
        config if isinstance(config, str) else None,
    )


def _load(content: bytes, name: str) -> Any:
    damaged = NoWeightsError(f"{name}: it is cut short, damaged, or not a checkpoint.")
    guarded: Any = ModuleType("guarded_pickle")
    guarded.Unpickler, guarded.load = _Unpickler, lambda file, **options: _Unpickler(file, **options).load()
    try:
        # torch would hand a TorchScript archive to its compiler, and unpack a tar file onto the disk.
        if content.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(content))
            if archive.testzip() or any(entry.endswith("constants.pkl") for entry in archive.namelist()):
                raise damaged
        elif not content.startswith(pickle.PROTO) or content[257:262] == b"ustar":
            raise damaged
        with warnings.catch_warnings(action="ignore"):
            return torch.load(io.BytesIO(content), map_location="cpu", pickle_module=guarded, weights_only=False)
    except Exception as error:
        raise damaged from error
