"""Finds and reads a model's files, on the hub or in a folder."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from toolbox.errors import InputError, one_line
from toolbox.storage import Location

logger = logging.getLogger(__name__)

CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
FILE_ENDINGS = (".pth", ".pt", ".bin", ".safetensors", ".onnx", ".weights", ".py", ".cfg", ".json")


def is_id(location: Location) -> bool:
    """OWNER/NAME, unless there is a folder OWNER: a mistyped path must not be sent to the hub."""
    named = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", location) if isinstance(location, str) else None
    return bool(named and not named[0].lower().endswith(FILE_ENDINGS) and not os.path.lexists(named[1]))


def is_model(location: Location) -> bool:
    return is_id(location) or os.path.isfile(os.path.join(location, CONFIG))


def read_settings(source: Location, name: str) -> dict[str, Any]:
    """Nothing, for a model without a preprocessor's file."""
    if (file := _file(source, name)) is None:
        return {}
    try:
        return msgspec.json.decode(file.read_bytes(), type=dict[str, Any])
    except (msgspec.DecodeError, OSError) as error:
        raise InputError(f"{source}/{name}: it cannot be read ({one_line(error)}). Get the file again.") from error


def read_tensors(source: Location) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(_file(source, WEIGHTS) or "")
    except (SafetensorError, OSError) as error:
        raise InputError(f"{source}/{WEIGHTS}: it is cut short or damaged. Get the file again.") from error


def _file(source: Location, name: str) -> Path | None:
    file = _download(str(source), name) if is_id(source) else Path(source, name)
    if file and file.is_file():
        return file
    if name == PREPROCESSOR:
        return None
    raise InputError(
        f"{source}: it has no {name}. Name a model that was saved as {CONFIG} and {WEIGHTS}, as `save_pretrained` does."
    )


def _download(model: str, name: str) -> Path | None:
    """What has been downloaded is used as it is, so a model stays the same and needs the network once."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        if (cached := try_to_load_from_cache(model, name)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        logger.info("Downloading %s/%s", model, name)
        return Path(hf_hub_download(model, name))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:
        raise InputError(
            f"{model}: there is no such file here, and the Hugging Face hub did not give it ({one_line(error)[:200]})."
            f" Check the name and the network, or put its {CONFIG}, {PREPROCESSOR} and {WEIGHTS} in a folder"
            " and name that."
        ) from error
