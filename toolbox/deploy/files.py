"""What an exported file carries beside its graph.

Each of these metadata entries is JSON:

classes         the names that labels index
preprocessing   `pipeline`, the transforms to apply to an RGB image; `pad_to`, the multiple that sides are padded to;
                `bands`, which the graph applies; and for other deep images `levels`, which become 0 and 255
toolbox         `format_version`, `task`, the model's `prediction_settings`, the registered `fields` among
                its outputs, and the checkpoint's `config`, `facts` and `meta`
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from toolbox import storage
from toolbox.deploy import require_packages
from toolbox.engine.checkpoint import Checkpoint
from toolbox.errors import InputError, first_few, one_line
from toolbox.models import Model
from toolbox.registry import FIELDS

FORMAT_VERSION = 1
STANDARD_DOMAINS = ("", "ai.onnx")


def is_onnx(location: storage.Location) -> bool:
    return storage.suffix(location) == ".onnx"


def describe(model: Model, checkpoint: Checkpoint, outputs: Sequence[str], fixed: bool) -> dict[str, str]:
    config = storage.without_local_paths(checkpoint["config"])[0]
    sections = {"config": config, "facts": checkpoint["facts"], "meta": checkpoint["meta"]}
    own = {"format_version": FORMAT_VERSION, "task": model.task, "fixed": fixed, **model.prediction_settings()}
    own["fields"] = [name for name in FIELDS.names() if any(name == each.rpartition(".")[2] for each in outputs)]
    entries: dict[str, Any] = {
        "classes": checkpoint["facts"].get("classes", []),
        "preprocessing": {"pipeline": config["val_dataloader"]["dataset"]["pipeline"], "pad_to": model.size_divisor},
        "toolbox": own | sections,
    }
    entries["preprocessing"] |= {
        key: checkpoint["facts"][key] for key in ("levels", "bands") if key in checkpoint["facts"]
    }
    return {key: json.dumps(value) for key, value in entries.items()}


def read_exported(location: storage.Location) -> Checkpoint:
    try:
        content = storage.read_bytes(location)
    except OSError as error:
        raise InputError(f"{location}: {error.strerror or 'there is no such file'}.") from error
    return parse_exported(content, str(location))


def parse_exported(content: bytes, source: str) -> Checkpoint:
    """The entry `toolbox`, with `pad_to`, and as `graph` the file that takes what the pipeline gives."""
    require_packages("onnx", "onnxruntime")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise InputError(f"{source}: it is cut short, damaged, or not an ONNX file.") from error
    parts = list(_messages(model))
    nodes = (part for part in parts if isinstance(part, onnx.NodeProto))
    if foreign := sorted({f"{node.domain}.{node.op_type}" for node in nodes if node.domain not in STANDARD_DOMAINS}):
        raise InputError(f"{source}: it has operators that are not standard ({first_few(foreign)}), so it was not run.")
    if any(isinstance(part, onnx.TensorProto) and part.external_data for part in parts):
        raise InputError(f"{source}: it takes its weights from other files, so it was not run.")
    sections = _sections({entry.key: entry.value for entry in model.metadata_props}, source)
    if "bands" in sections["facts"]:
        from toolbox.deploy.front import without_band_scaling

        content = without_band_scaling(model).SerializeToString()
    return {**sections, "graph": content}


def _sections(metadata: Mapping[str, str], source: str) -> dict[str, Any]:
    try:
        own = json.loads(metadata["toolbox"])
        if own["format_version"] > FORMAT_VERSION:
            raise InputError(f"{source}: its format is newer than this toolbox reads. Upgrade the toolbox.")
        sections = {name: dict(own[name]) for name in ("config", "facts", "meta")}
        sections["config"] = storage.with_local_paths(sections["config"])
        return own | sections | {"pad_to": int(json.loads(metadata["preprocessing"])["pad_to"])}
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{source}: `tbx export` did not write it, or its metadata is lost ({one_line(error)})."
        ) from None


def _messages(message: Any) -> Iterator[Any]:
    """A protobuf message and all those inside it, such as the nodes of a loop's body."""
    yield message
    for field, value in message.ListFields():
        if field.message_type and field.name not in ("value_info", "metadata_props"):
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(inner)
