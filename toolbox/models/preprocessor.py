"""Turns uint8 images into the network's input, on the device."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from toolbox.arguments import require
from toolbox.structures import Batch


class ImagePreprocessor(BaseDataPreprocessor):
    """Normalises RGB values from 0 to 255, by default as for ImageNet. Padding comes out as zero."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        type: Literal["DetDataPreprocessor"] = "DetDataPreprocessor",
    ) -> None:
        super().__init__()
        require(len(mean) == len(std) == 3 and min(std) > 0, "mean and std are three numbers each, std above 0")
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32), persistent=False)
        self.memory_format = torch.contiguous_format

    def forward(self, data: Batch, training: bool = False) -> dict[str, Any]:
        device = self.mean.device
        batch = data.to(device)
        _, height, width, _ = batch.inputs.shape
        columns = torch.arange(width, device=device) < batch.sizes.narrow(1, 0, 1)
        rows = torch.arange(height, device=device) < batch.sizes.narrow(1, 1, 1)
        real = rows.unsqueeze(2) & columns.unsqueeze(1)
        pixels = (batch.inputs - self.mean).div_(self.std).mul_(real.unsqueeze(3))
        inputs = pixels.permute(0, 3, 1, 2).contiguous(memory_format=self.memory_format)
        return {"inputs": inputs, "targets": batch.targets}
