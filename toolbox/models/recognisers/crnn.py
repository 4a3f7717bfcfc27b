"""Convolutions, a recurrent neck and CTC (Shi et al., 2015)."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, call_with, parameters_of, require
from toolbox.models.base import Model
from toolbox.registry import BACKBONES, HEADS, MODELS, NECKS
from toolbox.structures import Batch, Reading, TextTargets

_LEAST_DEVIATION = 4.0  # in levels of 255, so that the noise of a blank image is not blown up


class TextPreprocessor(nn.Module):
    """Grey, with each image's own pixels brought to mean 0 and deviation 1. Padding comes out as zero."""

    luma: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("luma", torch.tensor([0.299, 0.587, 0.114]), persistent=False)
        self.memory_format = torch.contiguous_format

    def forward(self, data: Batch, training: bool = False) -> dict[str, Any]:
        batch = data.to(self.luma.device)
        with torch.autocast(self.luma.device.type, enabled=False):
            grey = batch.inputs.float() @ self.luma
        widths = batch.sizes[:, 0, None, None]
        real = torch.arange(grey.shape[2], device=grey.device) < widths
        count = widths * grey.shape[1]
        centred = (grey - (grey * real).sum((1, 2), keepdim=True) / count) * real
        deviation = (centred.square().sum((1, 2), keepdim=True) / count).sqrt().clamp(min=_LEAST_DEVIATION)
        inputs = (centred / deviation).unsqueeze(1).to(memory_format=self.memory_format)
        return {"inputs": inputs, "targets": batch.targets, "widths": data.sizes[:, 0].cpu()}


@MODELS.register_module()
class CRNN(Model):
    """Reads one line of text, from left to right. `classes`, the character set, comes from the data.

    Every part is told where each image ends, so that padding does not change what is read.
    """

    task = "text"
    free_sides = ("width",)

    def __init__(
        self, backbone: Spec, head: Spec, classes: Sequence[str], neck: Spec | None = None, test_cfg: Spec | None = None
    ) -> None:
        super().__init__(TextPreprocessor())
        self.backbone = BACKBONES.build(backbone)
        require(
            "widths" in parameters_of(self.backbone.forward)[0],
            f"{backbone['type']} cannot read text. A backbone for CRNN, such as MiniVGG, has forward(x, widths)",
        )
        self.size_divisor = self.backbone.strides[-1]
        self.neck = neck and NECKS.build(neck, in_channels=self.backbone.out_channels, in_strides=self.backbone.strides)
        self.head = HEADS.build(head, classes=classes, in_channels=(self.neck or self.backbone).out_channels)
        self.beam_width = call_with(_test_cfg, test_cfg or {}, "model.test_cfg")

    def forward(
        self,
        inputs: Tensor,
        targets: TextTargets | None = None,
        mode: Literal["loss", "predict", "tensor"] = "tensor",
        widths: Tensor | None = None,
    ) -> Any:
        """Losses, a `Reading` for each image, or the head's raw output. `widths`, on the host, leave out padding."""
        if widths is None:
            widths = torch.full((inputs.shape[0],), inputs.shape[3])
        frames = (widths + self.size_divisor - 1) // self.size_divisor
        maps = self.backbone(inputs, widths)
        out = self.head(self.neck(maps, frames) if self.neck else maps, frames)
        if mode == "loss":
            return self.head.loss(out, targets)
        return self.head.decode(out, self.beam_width) if mode == "predict" else out

    def predict(self, batch: Batch) -> list[Reading]:
        return self(**self.data_preprocessor(batch), mode="predict")

    def predict_with_losses(self, batch: Batch) -> tuple[list[Reading], dict[str, Tensor]]:
        data = self.data_preprocessor(batch)
        out = self(**data)
        return self.head.decode(out, self.beam_width), self.head.loss(out, data["targets"])

    def prediction_settings(self) -> dict[str, Any]:
        return {"beam_width": self.beam_width}

    def export_outputs(self, data: dict[str, Any], **inputs: Tensor) -> dict[str, Tensor]:
        logits, frames = self(**data)
        path, blank = logits.argmax(2), logits.shape[2] - 1
        previous = torch.cat([torch.full_like(path[:, :1], blank), path], 1).narrow(1, 0, path.shape[1])
        spoken = (path != blank) & (path != previous) & (torch.arange(path.shape[1]) < frames.unsqueeze(1))
        return {"labels": path.where(spoken, -1), "log_probs": logits.log_softmax(2), "frames": frames}

    def per_class_weights(self) -> list[str]:
        return [f"head.characters.{name}" for name in ("weight", "bias")]

    def logits(self, batch: Batch) -> Tensor:
        return self(**self.data_preprocessor(batch)).logits


def _test_cfg(beam_width: int = 1) -> int:
    require(beam_width > 0, "beam_width is 1 for greedy decoding, or more")
    return beam_width
