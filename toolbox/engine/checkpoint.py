"""The checkpoint format: tensors and plain data, which `torch.load(weights_only=True)` opens.

format_version   1
state_dict       the weights that predict: the EMA, when it is on
config           the resolved config
facts            what the model was told about the data, such as `classes`
meta             `iter`, `seed`, `toolbox_version`, and `plugins`: which package each name that is not ours came from
training         what resuming needs; absent from best.pth
"""

import copy
import io
import json
import os
import pickle
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from toolbox import storage
from toolbox.errors import InputError, ToolboxError

FORMAT_VERSION = 1
LAST, BEST, STATUS_FILE = "last.pth", "best.pth", "run.json"
_OLD_FORMAT = pickle.dumps(torch.serialization.MAGIC_NUMBER, 2)

Checkpoint = dict[str, Any]
Reader = Callable[[storage.Location], Any]


class DamagedCheckpointError(InputError):
    """A file that is cut short or corrupt."""


class ForeignCheckpointError(InputError):
    """A file that is not ours, and may be another toolkit's."""


class MissingCheckpointError(InputError):
    """A file that is not there."""


def numbered_name(iteration: int) -> str:
    return f"iter_{iteration}.pth"


def numbered_checkpoints(names: Iterable[str]) -> dict[int, str]:
    """The `iter_N.pth` among `names`, by iteration, oldest first."""
    matches = (re.fullmatch(r"iter_(\d+)\.pth", name) for name in names)
    return dict(sorted((int(match[1]), match[0]) for match in matches if match))


def serialise(checkpoint: Checkpoint) -> memoryview:
    buffer = io.BytesIO()
    torch.save(_portable(checkpoint, "checkpoint"), buffer)
    return buffer.getbuffer()


def _portable(value: Any, place: str) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().contiguous()
    if isinstance(value, Mapping):
        return {key: _portable(item, f"{place}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_portable(item, place) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise ToolboxError(f"{place} is a {type(value).__name__}. A hook may save only tensors and plain data.")


def read_plain(location: storage.Location) -> Any:
    """Whatever tensors and plain data a file holds. No code in it runs."""
    try:
        buffer = io.BytesIO(storage.read_bytes(location))
    except FileNotFoundError:
        raise MissingCheckpointError(f"{location}: there is no such checkpoint.") from None
    except IsADirectoryError:
        raise InputError(f"{location}: this is a folder. Name a checkpoint in it, such as last.pth.") from None
    except OSError as error:
        raise InputError(f"{location}: {error.strerror}.") from error
    damaged = DamagedCheckpointError(f"{location}: it is cut short, damaged, or not a checkpoint.")
    if buffer.getvalue().startswith(_OLD_FORMAT):
        raise ForeignCheckpointError(f"{location}: it is in torch's format from before 2020. Save it again.")
    try:
        # torch does not check the archive's checksums, so a flipped bit would pass as a weight.
        if zipfile.ZipFile(buffer).testzip() is not None:
            raise damaged
        buffer.seek(0)
        return torch.load(buffer, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ForeignCheckpointError(
            f"{location}: it holds Python objects, which could run code, so it was not opened."
        ) from error
    except Exception as error:
        raise damaged from error


class ReadingOnce:
    """`read_plain`, which keeps what it has read until it is told to `forget`."""

    def __init__(self) -> None:
        self._contents: dict[str, Any] = {}

    def __call__(self, location: storage.Location) -> Any:
        if (key := storage.absolute(location)) not in self._contents:
            self._contents[key] = read_plain(location)
        return self._contents[key]

    def forget(self) -> None:
        self._contents.clear()


def read_checkpoint(location: storage.Location, read: Reader = read_plain) -> Checkpoint:
    content = copy.copy(read(location))
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{location}: its format, {version}, is newer than this toolbox reads. Upgrade the toolbox.")
    sections = ("state_dict", "config", "facts", "meta")
    if version != FORMAT_VERSION or not all(isinstance(content.get(key), dict) for key in sections):
        raise ForeignCheckpointError(
            f"{location}: not a toolbox checkpoint. Bare weights can start a run with --load-from."
        )
    if content["meta"].get("toolbox_version") == "0.1.0":
        content["config"] = _with_default_nms(content["config"])
    folder = os.path.dirname(storage.absolute(location))
    content["config"] = storage.with_local_paths(content["config"], lambda: read_run_file(folder).get("paths", {}))
    return content


def is_imported(checkpoint: Checkpoint) -> bool:
    """No run saves before its first step."""
    return checkpoint["meta"].get("iter") == 0


def _with_default_nms(value: Any) -> Any:
    """In version 0.1.0, `nms=None` asked for the default NMS. It now asks for none."""
    if not isinstance(value, dict):
        return value
    return {key: _with_default_nms(item) for key, item in value.items() if key != "nms" or item is not None}


def read_run_file(folder: str) -> dict[str, Any]:
    """A folder's run.json, or nothing unless a run wrote it."""
    try:
        run = json.loads(storage.read_bytes(f"{folder}/{STATUS_FILE}"))
    except (OSError, ValueError, RecursionError, InputError):
        return {}
    statuses = ("running", "finished", "stopped", "failed")
    is_ours = isinstance(run, dict) and "format_version" in run and run.get("status") in statuses
    return run if is_ours else {}
