"""Turns images into the network's input, on the device."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from toolbox.arguments import require
from toolbox.structures import Batch

IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class ImagePreprocessor(nn.Module):
    """Normalises RGB values from 0 to 255, by default as the backbone asks or else as for ImageNet.

    Padding comes out as zero.
    With `to_bgr` the network is given blue, green and red, and `mean` and `std` are in that order.
    """

    defaults: Tensor  # [2, 3]: mean and std
    given_mean: Tensor | None
    given_std: Tensor | None

    def __init__(
        self,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        to_bgr: bool = False,
        type: Literal["DetDataPreprocessor"] = "DetDataPreprocessor",
    ) -> None:
        super().__init__()
        require(
            all(each is None or len(each) == 3 for each in (mean, std)) and (std is None or min(std) > 0),
            "mean and std are three numbers each, std above 0",
        )
        for name, given in (("given_mean", mean), ("given_std", std)):
            self.register_buffer(name, None if given is None else torch.tensor(given).float(), persistent=False)
        self.to_bgr, self.memory_format = to_bgr, torch.contiguous_format
        self.default_to(None)

    @property
    def mean(self) -> Tensor:
        return self.defaults[0] if self.given_mean is None else self.given_mean

    @property
    def std(self) -> Tensor:
        return self.defaults[1] if self.given_std is None else self.given_std

    def default_to(self, normalisation: Sequence[Sequence[float]] | None) -> None:
        """A mean and std in RGB, which are then saved among the weights. None is ImageNet's, and is not saved."""
        values = torch.tensor(normalisation or IMAGENET)
        values = values.flip(1) if normalisation and self.to_bgr else values
        self.register_buffer("defaults", values, persistent=normalisation is not None)

    def forward(self, data: Batch, training: bool = False) -> dict[str, Any]:
        device = self.mean.device
        batch = data.to(device)
        _, height, width, _ = batch.inputs.shape
        columns = torch.arange(width, device=device) < batch.sizes.narrow(1, 0, 1)
        rows = torch.arange(height, device=device) < batch.sizes.narrow(1, 1, 1)
        real = rows.unsqueeze(2) & columns.unsqueeze(1)
        is_rgb = batch.inputs.shape[3] in (1, 3)  # one band is spread over the three
        colours = batch.inputs.flip(3) if self.to_bgr and is_rgb else batch.inputs
        mean, std = (each.view(-1, 1, 1) if is_rgb else each.mean() for each in (self.mean, self.std))
        # In planes, since arithmetic along a side of 3 is several times slower on a CPU.
        planes = colours.permute(0, 3, 1, 2).contiguous().float()
        pixels = (planes - mean).div_(std).mul_(real.unsqueeze(1))
        return {"inputs": pixels.contiguous(memory_format=self.memory_format), "targets": batch.targets}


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
