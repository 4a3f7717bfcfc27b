"""Turns uint8 images of text into a recogniser's input, on the device."""

from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from toolbox.structures import Batch

_LEAST_DEVIATION = 4.0  # in levels of 255, so that the noise of a blank image is not blown up


class TextPreprocessor(BaseDataPreprocessor):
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
