"""Kernels in plain torch: they run on any device, and are the ones that autograd sees through."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Lengths and areas below this count as zero. Its square, which gradients divide by, still fits float32.
TINY = 1e-18


def horizontal_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU of boxes ``[..., 4]`` that broadcast."""
    ax1, ay1, ax2, ay2 = a.unbind(-1)
    bx1, by1, bx2, by2 = b.unbind(-1)
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).relu()
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).relu()
    shared = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
    return shared / union.clamp(min=TINY)


def rotated_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU of boxes ``[..., 5]`` that broadcast, with no sorting and no branches.

    In A's frame, A is ``[-w, w] x [-h, h]``. Clamping B's outline into A gives a curve that encloses exactly
    their intersection, so by Green's theorem its area is the integral of ``clamp(x) d clamp(y)`` round B.
    """
    ax, ay, a_width, a_height, a_angle = a.unsqueeze(-2).unbind(-1)  # [..., 1], to broadcast over B's edges
    bx, by, b_width, b_height, b_angle = b.unsqueeze(-2).unbind(-1)
    w, h, bw, bh = (side.relu() / 2 for side in (a_width, a_height, b_width, b_height))

    # Centres are subtracted first, so that boxes far from the origin lose no precision.
    dx, dy, a_cos, a_sin = bx - ax, by - ay, a_angle.cos(), a_angle.sin()
    x, y = dx * a_cos + dy * a_sin, dy * a_cos - dx * a_sin
    cos, sin = (b_angle - a_angle).cos(), (b_angle - a_angle).sin()
    along, across = torch.cat([-bw, bw, bw, -bw], -1), torch.cat([-bh, -bh, bh, bh], -1)
    x0, y0 = x + (along * cos - across * sin), y + (along * sin + across * cos)
    shared = _edge_integral(x0, y0, x0.roll(-1, -1), y0.roll(-1, -1), w, h).sum(-1, keepdim=True)

    # For disjoint boxes the four terms cancel only up to rounding; a separating axis makes that an exact 0.
    apart = (
        (x.abs() >= w + bw * cos.abs() + bh * sin.abs())
        | (y.abs() >= h + bw * sin.abs() + bh * cos.abs())
        | ((x * cos + y * sin).abs() >= bw + w * cos.abs() + h * sin.abs())
        | ((y * cos - x * sin).abs() >= bh + w * sin.abs() + h * cos.abs())
    )
    a_area, b_area = 4 * w * h, 4 * bw * bh
    shared = torch.minimum(shared.masked_fill(apart, 0).relu(), torch.minimum(a_area, b_area))
    return (shared / (a_area - shared + b_area).clamp(min=TINY)).squeeze(-1)


def _edge_integral(x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor, w: Tensor, h: Tensor) -> Tensor:
    """The integral of ``clamp(x, -w, w) d clamp(y, -h, h)`` from ``(x0, y0)`` to ``(x1, y1)``."""
    # Cut the edge to |y| <= h. Each end moves on its own, so a level edge keeps its length, and its gradient.
    ya, yb = _limit(y0, h), _limit(y1, h)
    run, rise = x1 - x0, _nonzero(y1 - y0)
    xa = x0 + run * ((ya - y0) / rise).clamp(-1, 1)
    xb = x1 + run * ((yb - y1) / rise).clamp(-1, 1)

    # The mean of clamp(x) is the middle of the part inside, pulled towards each wall by the part beyond it.
    low, high = torch.minimum(xa, xb), torch.maximum(xa, xb)
    middle = (_limit(xa, w) + _limit(xb, w)) / 2
    # Capping the shares at 1 changes no value, but spares an upright edge huge gradients that must cancel.
    span = _nonzero(high - low)
    right, left = ((high - w) / span).clamp(0, 1), ((-w - low) / span).clamp(0, 1)
    return (yb - ya) * (middle + right * (w - middle) - left * (w + middle))


def _limit(value: Tensor, bound: Tensor) -> Tensor:
    # Unlike clamp, these split the gradient evenly at a tie, which is where equal boxes put their corners.
    return torch.maximum(torch.minimum(value, bound), -bound)


def _nonzero(divisor: Tensor) -> Tensor:
    return divisor.masked_fill(divisor.abs() < TINY, 1)


def all_pairs(iou: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """``iou`` of every pair, ``[G, N]``, in tiles so that its temporaries stay small. NaN becomes 0."""
    # A CPU wants a tile to fit its cache; an accelerator wants few launches.
    tile = 1 << 17 if a.is_cpu else 1 << 20
    columns = max(1, min(len(b), tile // max(1, min(len(a), 16))))
    rows = tile // columns
    # Each coordinate becomes contiguous, which lets elementwise kernels use SIMD.
    a, b = a.detach().T.contiguous().T, b.detach().T.contiguous().T
    out = a.new_empty(len(a), len(b))
    for i in range(0, len(a), rows):
        for j in range(0, len(b), columns):
            # narrow, because Python's slicing of a fake CUDA tensor asks for a real device.
            height, width = min(rows, len(a) - i), min(columns, len(b) - j)
            values = iou(a.narrow(0, i, height).unsqueeze(1), b.narrow(0, j, width))
            out.narrow(0, i, height).narrow(1, j, width).copy_(values.nan_to_num_())
    return out


def pairwise_rotated_iou(a: Tensor, b: Tensor) -> Tensor:
    return all_pairs(rotated_iou, a, b)


def rotated_survivors(boxes: Tensor, class_sizes: list[int], threshold: float) -> Tensor:
    """Settle a block of the best boxes on the host, then drop all that its survivors cover, and repeat."""
    block_size = 256
    kept = boxes.new_zeros(len(boxes), dtype=torch.bool)
    for waiting in torch.arange(len(boxes), device=boxes.device).split(class_sizes):
        while len(waiting):
            block, waiting = waiting[:block_size], waiting[block_size:]
            covers = (pairwise_rotated_iou(boxes[block], boxes[block]) > threshold).cpu().numpy()
            winners = block[torch.from_numpy(uncovered(covers)).to(boxes.device)]
            kept[winners] = True
            waiting = waiting[~(pairwise_rotated_iou(boxes[winners], boxes[waiting]) > threshold).any(0)]
    return kept


def uncovered(covers: np.ndarray) -> np.ndarray:
    """[N]: the boxes, best first, that no earlier survivor `covers` [N, N]."""
    alive = np.ones(len(covers), bool)
    for i in range(len(covers)):
        if alive[i]:
            alive[i + 1 :] &= ~covers[i, i + 1 :]
    return alive


def pool_rotated(features: Tensor, images: Tensor, boxes: Tensor, size: tuple[int, int], sampling_ratio: int) -> Tensor:
    """Each bin is a weighted sum of pixels, which ``embedding_bag`` forms without storing the samples."""
    _, channels, height, width = features.shape
    rows, columns = size
    bin_width, bin_height = boxes[:, 2] / columns, boxes[:, 3] / rows
    across, down = _sample_count(bin_width, sampling_ratio), _sample_count(bin_height, sampling_ratio)

    # One flat list of samples, bin after bin. Telling torch its length, where known, saves a host sync.
    counts = (across * down).unsqueeze(1).expand(-1, rows * columns).flatten()
    starts = counts.cumsum(0) - counts
    length = len(counts) * sampling_ratio**2 if sampling_ratio > 0 else None
    cell = torch.repeat_interleave(counts, output_size=length)
    sample = torch.arange(len(cell), device=cell.device) - starts[cell]
    roi, row, column = cell // (rows * columns), cell // columns % rows, cell % columns
    across, down, dtype = across[roi], down[roi], boxes.dtype

    u = bin_width[roi] * (column.to(dtype) - columns / 2 + ((sample % across).to(dtype) + 0.5) / across)
    v = bin_height[roi] * (row.to(dtype) - rows / 2 + ((sample // across).to(dtype) + 0.5) / down)
    cx, cy, _, _, angle = boxes[roi].unbind(1)
    cos, sin = angle.cos(), angle.sin()
    x, y = cx + (u * cos - v * sin), cy + (u * sin + v * cos)
    inside = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    pixel_x, weight_x = _neighbours(x.where(inside, 0), width)
    pixel_y, weight_y = _neighbours(y.where(inside, 0), height)
    index = (images[roi].view(-1, 1, 1) * height + pixel_y.unsqueeze(2)) * width + pixel_x.unsqueeze(1)
    share = inside.to(dtype) / (across * down)
    weight = (share.view(-1, 1, 1) * weight_y.unsqueeze(2) * weight_x.unsqueeze(1)).to(features.dtype)

    pixels = features.permute(0, 2, 3, 1).flatten(0, 2).contiguous()
    bins = functional.embedding_bag(
        index.flatten(), pixels, 4 * starts, per_sample_weights=weight.flatten(), mode="sum"
    )
    return bins.view(len(boxes), rows, columns, channels).permute(0, 3, 1, 2).contiguous()


def _sample_count(length: Tensor, sampling_ratio: int) -> Tensor:
    if sampling_ratio > 0:
        return torch.full_like(length, sampling_ratio, dtype=torch.long)
    return length.nan_to_num(0, 0, 0).ceil().relu().long()


def _neighbours(position: Tensor, extent: int) -> tuple[Tensor, Tensor]:
    """The pixels ``[..., 2]`` on either side of each position, and their weights in linear interpolation."""
    position = position.clamp(0, extent - 1)
    before = position.floor()
    fraction = position - before
    pixels = torch.stack([before, (before + 1).clamp(max=extent - 1)], -1).long()
    return pixels, torch.stack([1 - fraction, fraction], -1)
