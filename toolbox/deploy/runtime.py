"""An exported file as a backend, so that it is predicted with and scored like its checkpoint."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from toolbox.data.facts import Facts
from toolbox.engine.checkpoint import Checkpoint, is_imported
from toolbox.errors import InputError, first_few, one_line
from toolbox.registry import FIELDS
from toolbox.structures import Batch
from toolbox.tasks import task_named


class OnnxBackend:
    """It runs on a GPU if `device` is one and onnxruntime's build has CUDA, and otherwise on the CPU."""

    prediction_options: Mapping[str, Any] = {}

    def __init__(self, content: Checkpoint, facts: Facts, source: str, device: torch.device) -> None:
        import onnxruntime

        self.task, self.size_divisor, self.is_imported = content["task"], content["pad_to"], is_imported(content)
        self.facts, self.source = facts, source
        self._settings = {key: value for key, value in content.items() if key != "graph"}
        if unknown := [name for name in content.get("fields", ()) if FIELDS.get(name) is None]:
            raise InputError(
                f"{source}: its field {first_few(unknown)} is not registered, so it cannot be moved back to the"
                " original image. Install its plugin, or name its module with --import."
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index}))
        try:
            self.session = onnxruntime.InferenceSession(content["graph"], options, providers=providers)
        except Exception as error:  # onnxruntime's exceptions have no base class of their own
            raise InputError(f"{source}: onnxruntime cannot open it ({one_line(error)}).") from error

    def prediction_settings(self) -> dict[str, Any]:
        return self._settings

    def run(self, batch: Batch, **inputs: np.ndarray) -> dict[str, Tensor]:
        try:
            values = self.answer({"images": batch.inputs.numpy(), "sizes": batch.sizes.numpy(), **inputs})
        except Exception as error:
            shape = list(batch.inputs.shape)
            raise InputError(f"{self.source}: onnxruntime failed on images {shape} ({one_line(error)}).") from error
        names = [output.name for output in self.session.get_outputs()]
        return {name: torch.from_numpy(value) for name, value in zip(names, values, strict=True)}

    def answer(self, given: dict[str, np.ndarray]) -> list[Any]:
        images = given["images"].astype(np.float32 if "bands" in self._settings["facts"] else np.uint8, copy=False)
        if not self._settings.get("fixed"):
            return self.session.run(None, given | {"images": images})
        height, width = self.session.get_inputs()[0].shape[1:3]
        alone = (self.session.run(None, {"images": each[None, :height, :width]}) for each in images)
        return [np.concatenate(parts) for parts in zip(*alone, strict=True)]

    def predict(self, batch: Batch) -> list[Any]:
        return task_named(self.task).answers(self, batch, **self.prediction_options)
