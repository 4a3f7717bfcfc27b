"""CRNN's seven convolutions, which turn a line of text into a sequence of frames (Shi et al., 2015)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.errors import InputError
from toolbox.models.layers.conv import norm_layer
from toolbox.registry import BACKBONES
from toolbox.structures.batch import sent_to

HEIGHT, STRIDE = 32, 4
POOLS = ((2, 2), (2, 2), (1, 1), (2, 1), (1, 1), (2, 1), (1, 1))  # after each convolution: height and width


@BACKBONES.register_module()
class MiniVGG(nn.Module):
    """From grey [B, 1, 32, W] to one map [B, C, 1, W / 4]. `widths` are the images' own, where they are padded."""

    strides = (STRIDE,)

    def __init__(
        self, channels: Sequence[int] = (64, 128, 256, 256, 512, 512, 512), norm_cfg: Spec | None = None
    ) -> None:
        super().__init__()
        require(len(channels) == len(POOLS) and min(channels) > 0, "channels is seven numbers above 0")
        self.out_channels = (channels[-1],)
        self.layers = nn.ModuleList()
        for number, (before, after, pool) in enumerate(zip((1, *channels), channels, POOLS, strict=False)):
            kernel, padding = ((2, 1), 0) if number == len(POOLS) - 1 else ((3, 3), 1)
            self.layers.append(
                nn.Sequential(
                    nn.Conv2d(before, after, kernel, padding=padding, bias=False),
                    # Pooling first leaves the norm and the activation less to do.
                    nn.Identity() if pool == (1, 1) else nn.MaxPool2d(pool),
                    norm_layer(norm_cfg or {"type": "BN"}, after),
                    nn.ReLU(inplace=True),
                )
            )
        require(
            not any(isinstance(layer, nn.GroupNorm) for layer in self.modules()),
            "norm_cfg is BN or SyncBN, since group norm would let padding change what is read",
        )

    def forward(self, x: Tensor, widths: Tensor | None = None) -> tuple[Tensor]:
        if x.shape[2] != HEIGHT:
            raise InputError(
                f"MiniVGG reads images that are {HEIGHT} pixels high, not {x.shape[2]}."
                f" Put dict(type='RescaleToHeight', height={HEIGHT}) in the pipelines."
            )
        ends = None
        if widths is not None and (torch.compiler.is_exporting() or widths.min() <= x.shape[3] - STRIDE):
            ends = sent_to(x.device, (widths + STRIDE - 1) // STRIDE * STRIDE)
        stride = 1
        for layer, (_, pool) in zip(self.layers, POOLS, strict=True):
            x, stride = layer(x), stride * pool
            if ends is not None:  # the next convolution must see zeros there, as it does past the edge of a lone image
                x = x * (torch.arange(x.shape[3], device=x.device) * stride < ends.view(-1, 1, 1, 1)).to(x.dtype)
        return (x,)
