"""Reads a map between its cells."""

import torch
from torch import Tensor
from torch.nn import functional as F


def read_at(features: Tensor, stride: int, places: Tensor) -> Tensor:
    """[B, C, H, W] at `places` [B, K, P, 2] in the image's pixels -> [B, C, K, P]. Outside the map it is 0."""
    x, y = places.unbind(3)
    grid = torch.stack([x / (stride * features.shape[3]), y / (stride * features.shape[2])], 3) * 2 - 1
    # Under `randomness.deterministic`, torch refuses to take this gradient on a GPU.
    device = "cpu" if features.requires_grad and torch.are_deterministic_algorithms_enabled() else features.device
    return F.grid_sample(features.float().to(device), grid.to(device), align_corners=False).to(features.device)
