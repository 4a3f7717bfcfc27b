"""A backbone that was made for RGB, on any number of bands."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def widened(weight: Tensor, bands: int) -> Tensor:
    """RGB filters [O, 3, H, W] for more bands, or for two. A grey image gives the same answer as before.

    The first three bands stay red, green and blue, and each other starts as brightness.
    """
    grey = weight.mean(1, keepdim=True)
    return torch.cat([weight, grey.expand(-1, bands - 3, -1, -1)] if bands > 3 else [grey] * bands, 1) * (3 / bands)


class FirstLayers:
    """The convolutions of a `backbone` that read the image, which from now on take so many `bands`."""

    def __init__(self, backbone: nn.Module, bands: int) -> None:
        convs = {name: part for name, part in backbone.named_modules() if isinstance(part, nn.Conv2d)}
        self.convs, self.bands = {name: conv for name, conv in convs.items() if conv.in_channels == 3}, bands
        for conv in self.convs.values():
            # They must learn to tell the new bands apart, unless what they give is cached.
            learns = conv.weight.requires_grad or not getattr(backbone, "cache", None)
            conv.in_channels, conv.weight = bands, nn.Parameter(widened(conv.weight.detach(), bands), learns)

    @contextmanager
    def in_rgb(self) -> Iterator[None]:
        """Within, they take pretrained weights."""
        wide = [conv.weight for conv in self.convs.values()]
        for conv in self.convs.values():
            conv.weight = nn.Parameter(conv.weight.detach()[:, [0, 1, min(self.bands, 3) - 1]] * (self.bands / 3))
        try:
            yield
        finally:
            for conv, weight in zip(self.convs.values(), wide, strict=True):
                weight.detach().copy_(widened(conv.weight.detach(), self.bands))
                conv.weight = weight

    def suited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A whole model's, which may have learnt from RGB."""
        names = (f"backbone.{name}.weight" for name in self.convs)
        rgb = [name for name in names if name in weights and weights[name].shape[1:2] == (3,)]
        return {**weights, **{name: widened(weights[name], self.bands) for name in rgb}}
