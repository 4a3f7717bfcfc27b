"""A 3x3 convolution in a quarter of the multiplications (Lavin and Gray, 2016), for wide layers on a CPU.

Each 4 x 4 tile of the output is made from 6 x 6 pixels. Tiles and weights are taken to 36 points, where the
convolution is one matrix product for each point. PyTorch's CPU kernels multiply directly.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

TILE, REACH = 4, 6
# With infinity, these are where the polynomials are evaluated. They round less than the usual 0, 1, -1, 2, -2.
POINTS = (0, 1, -1, 0.5, -2)
# Below these, moving the tiles costs more than the products save.
FEWEST_CHANNELS, FEWEST_PIXELS = 256, 2048
# With AVX-512 on a Zen 4, direct convolutions have about twice the rate of matrix products, which cancels the gain.
SUITS_THIS_CPU = torch.backends.cpu.get_cpu_capability() == "AVX2"


def gains_from_winograd(x: Tensor, weight: Tensor) -> bool:
    """For a convolution with a stride, dilation and padding of 1, and one group."""
    if not SUITS_THIS_CPU or torch.compiler.is_compiling() or torch.compiler.is_exporting() or torch.jit.is_tracing():
        return False
    plain = type(x) is Tensor and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    wide = weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= FEWEST_CHANNELS
    return plain and wide and x.ndim == 4 and x.numel() >= FEWEST_PIXELS * x.shape[1]


def winograd_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)`, with channels last in memory."""
    return _Winograd.apply(x, weight, bias)


@functools.cache
def _transforms(dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Of pixels [36, 36], weights [36, 9] and outputs [16, 36]."""

    def evaluated(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = np.linalg.inv(evaluated(REACH)).T, evaluated(3), evaluated(TILE).T
    with torch.inference_mode(False):
        pixels, weights, outputs = (torch.tensor(np.kron(each, each), dtype=dtype) for each in along_one_axis)
    return pixels, weights, outputs


def _tiles(x: Tensor, margin: int) -> Tensor:
    """[B, C, H, W] -> [pixels of a tile and its margin, tiles * C]"""
    height, width = x.shape[2:]
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, margin, margin + -width % TILE, margin, margin + -height % TILE))
    side = TILE + 2 * margin
    return padded.unfold(1, side, TILE).unfold(2, side, TILE).permute(4, 5, 0, 1, 2, 3).reshape(side * side, -1)


def _convolved(x: Tensor, weights: Tensor) -> Tensor:
    """`weights` are [36, C, K], at the points."""
    to_points, _, to_outputs = _transforms(x.dtype)
    images, channels, height, width = x.shape
    products = (to_points @ _tiles(x, 1)).view(REACH**2, -1, channels) @ weights
    rows, columns = -(-height // TILE), -(-width // TILE)
    tiles = (to_outputs @ products.flatten(1)).view(TILE, TILE, images, rows, columns, -1)
    out = torch.empty(
        (images, weights.shape[2], rows * TILE, columns * TILE), dtype=x.dtype, memory_format=torch.channels_last
    )
    out.permute(0, 2, 3, 1).view(images, rows, TILE, columns, TILE, -1).copy_(tiles.permute(2, 3, 0, 4, 1, 5))
    return out if out.shape[2:] == x.shape[2:] else out[:, :, :height, :width].clone(memory_format=torch.channels_last)


def _at_points(weight: Tensor) -> Tensor:
    """[K, C, 3, 3] -> [36, K, C]"""
    return (_transforms(weight.dtype)[1] @ weight.reshape(-1, 9).T).view(-1, *weight.shape[:2])


class _Winograd(torch.autograd.Function):
    """It keeps only its input for the gradient, as a direct convolution does."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        out = _convolved(x, _at_points(weight).mT)
        return out if bias is None else out.add_(bias.view(-1, 1, 1))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_x = of_weight = None
        if ctx.needs_input_grad[0]:
            of_x = _convolved(slope, _at_points(weight.flip(2, 3)))
        if ctx.needs_input_grad[1]:
            to_points, of_weights, to_outputs = _transforms(x.dtype)
            pixels = (to_points @ _tiles(x, 1)).view(REACH**2, -1, x.shape[1])
            slopes = (to_outputs.T @ _tiles(slope, 0)).view(REACH**2, -1, slope.shape[1])
            of_weight = ((slopes.mT @ pixels).flatten(1).T @ of_weights).view(weight.shape)
        return of_x, of_weight, slope.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
