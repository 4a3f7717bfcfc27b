"""Turns uint8 images into the network's input, on the device."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from toolbox.arguments import require
from toolbox.structures import Batch


class ImagePreprocessor(BaseDataPreprocessor):
    """Normalises RGB values from 0 to 255, by default as for ImageNet. Padding comes out as zero.

    With `to_bgr` the network is given blue, green and red, and `mean` and `std` are in that order.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        to_bgr: bool = False,
        type: Literal["DetDataPreprocessor"] = "DetDataPreprocessor",
    ) -> None:
        super().__init__()
        require(len(mean) == len(std) == 3 and min(std) > 0, "mean and std are three numbers each, std above 0")
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32), persistent=False)
        self.to_bgr, self.memory_format = to_bgr, torch.contiguous_format

    def forward(self, data: Batch, training: bool = False) -> dict[str, Any]:
        device = self.mean.device
        batch = data.to(device)
        _, height, width, _ = batch.inputs.shape
        columns = torch.arange(width, device=device) < batch.sizes.narrow(1, 0, 1)
        rows = torch.arange(height, device=device) < batch.sizes.narrow(1, 1, 1)
        real = rows.unsqueeze(2) & columns.unsqueeze(1)
        colours = batch.inputs.flip(3) if self.to_bgr else batch.inputs
        pixels = (colours - self.mean).div_(self.std).mul_(real.unsqueeze(3))
        inputs = pixels.permute(0, 3, 1, 2).contiguous(memory_format=self.memory_format)
        return {"inputs": inputs, "targets": batch.targets}


class DetDataPreprocessor(ImagePreprocessor):
    """Also gives each image's size. Sides are padded to a multiple of `pad_size_divisor`, or of the largest stride."""

    def __init__(self, pad_size_divisor: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(pad_size_divisor is None or pad_size_divisor > 0, "pad_size_divisor is above 0")
        self.pad_size_divisor = pad_size_divisor

    def forward(self, data: Batch, training: bool = False) -> dict[str, Any]:
        batch = data.to(self.mean.device)
        targets = batch.targets and replace(batch.targets, sizes=batch.sizes)
        return super().forward(batch) | {"targets": targets, "sizes": batch.sizes}
