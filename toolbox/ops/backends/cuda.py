"""Rotated IoU and NMS for CUDA, in Triton. The geometry is that of `portable.rotated_iou`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from toolbox.ops.backends import portable

TINY = tl.constexpr(portable.TINY)
IOU_ROWS, IOU_COLUMNS = tl.constexpr(16), tl.constexpr(64)
NMS_BLOCK = tl.constexpr(64)
NMS_WARPS = 16

# embedding_bag is a fused gather already, so a kernel of our own has little to add.
pool_rotated = portable.pool_rotated


def pairwise_rotated_iou(a: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(len(a), len(b))
    tiles = triton.cdiv(len(a), IOU_ROWS.value) * triton.cdiv(len(b), IOU_COLUMNS.value)
    if tiles:
        with torch.cuda.device_of(a):
            fill_iou[(tiles,)](a.contiguous(), b.contiguous(), out, len(a), len(b))
    return out


def rotated_survivors(boxes: Tensor, class_sizes: list[int], threshold: float) -> Tensor:
    """Settle one block of boxes, let its survivors drop later boxes, and go on to the next block.

    The host only launches kernels and never waits for one, and no N x N matrix is stored.
    """
    boxes = boxes.contiguous()
    alive = boxes.new_ones(len(boxes), dtype=torch.int32)
    limit = boxes.new_full((1,), threshold)  # As a Python float it would arrive rounded to float32.
    stop = 0
    with torch.cuda.device_of(boxes):
        for size in class_sizes:
            first, stop = stop, stop + size
            for start in range(first, stop, NMS_BLOCK.value):
                settle_block[(1,)](boxes, alive, limit, start, stop, num_warps=NMS_WARPS)
                if later := triton.cdiv(stop - start, NMS_BLOCK.value) - 1:
                    drop_covered[(later,)](boxes, alive, limit, start, stop, num_warps=NMS_WARPS)
    return alive.bool()


@triton.jit(do_not_specialize=["rows", "columns"])
def fill_iou(a: tl.tensor, b: tl.tensor, out: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> None:
    # A flat grid, as a second axis holds only 65,535 tiles; 64-bit, as the matrix may pass 2**31 entries.
    tile, tiles_across = tl.program_id(0).to(tl.int64), (columns + IOU_COLUMNS - 1) // IOU_COLUMNS
    i = tile // tiles_across * IOU_ROWS + tl.arange(0, IOU_ROWS)[:, None]
    j = tile % tiles_across * IOU_COLUMNS + tl.arange(0, IOU_COLUMNS)[None, :]
    tl.store(out + i * columns + j, _iou(a, i, rows, b, j, columns), mask=(i < rows) & (j < columns))


@triton.jit(do_not_specialize=["start", "stop"])
def settle_block(boxes: tl.tensor, alive: tl.tensor, limit: tl.tensor, start: tl.tensor, stop: tl.tensor) -> None:
    """Greedy NMS among the block of boxes at ``start``."""
    index = start + tl.arange(0, NMS_BLOCK)
    i, j = index[:, None], index[None, :]
    covers = ((_iou(boxes, i, stop, boxes, j, stop) > tl.load(limit)) & (i < j)).to(tl.int32)
    entered = tl.load(alive + index, mask=index < stop, other=0)
    # Keep the boxes that no kept box covers, until nothing changes. After n rounds the first n are final.
    kept = entered
    changes = 1
    while changes > 0:
        revised = entered * (1 - tl.max(covers * kept[:, None], axis=0))
        changes = tl.sum(revised ^ kept, axis=0)
        kept = revised
    tl.store(alive + index, kept, mask=index < stop)


@triton.jit(do_not_specialize=["start", "stop"])
def drop_covered(boxes: tl.tensor, alive: tl.tensor, limit: tl.tensor, start: tl.tensor, stop: tl.tensor) -> None:
    """Drop the boxes of one later block that a survivor of the block at ``start`` covers."""
    settled = start + tl.arange(0, NMS_BLOCK)
    later = settled + (tl.program_id(0) + 1) * NMS_BLOCK
    kept = tl.load(alive + settled)
    if tl.max(kept, axis=0) > 0:
        covers = _iou(boxes, settled[:, None], stop, boxes, later[None, :], stop) > tl.load(limit)
        covered = tl.max(covers.to(tl.int32) * kept[:, None], axis=0)
        tl.store(alive + later, 0, mask=(later < stop) & (covered > 0))


@triton.jit
def _iou(a: tl.tensor, i: tl.tensor, a_count: tl.tensor, b: tl.tensor, j: tl.tensor, b_count: tl.tensor) -> tl.tensor:
    """IoU of boxes ``a[i]`` and ``b[j]``, for indices that broadcast. It is 0 past the end of either."""
    ax, ay, w, h, a_cos, a_sin = _load_boxes(a, i, a_count)
    bx, by, bw, bh, b_cos, b_sin = _load_boxes(b, j, b_count)
    dx, dy = bx - ax, by - ay
    x, y = dx * a_cos + dy * a_sin, dy * a_cos - dx * a_sin
    cos, sin = b_cos * a_cos + b_sin * a_sin, b_sin * a_cos - b_cos * a_sin
    ux, uy, vx, vy = bw * cos, bw * sin, -bh * sin, bh * cos
    x0, x1, x2, x3 = x - (ux + vx), x + (ux - vx), x + (ux + vx), x - (ux - vx)
    y0, y1, y2, y3 = y - (uy + vy), y + (uy - vy), y + (uy + vy), y - (uy - vy)
    shared = (
        _edge_integral(x0, y0, x1, y1, w, h)
        + _edge_integral(x1, y1, x2, y2, w, h)
        + _edge_integral(x2, y2, x3, y3, w, h)
        + _edge_integral(x3, y3, x0, y0, w, h)
    )
    meet = (
        (tl.abs(x) < w + tl.abs(ux) + tl.abs(vx))
        & (tl.abs(y) < h + tl.abs(uy) + tl.abs(vy))
        & (tl.abs(x * cos + y * sin) < bw + w * tl.abs(cos) + h * tl.abs(sin))
        & (tl.abs(y * cos - x * sin) < bh + w * tl.abs(sin) + h * tl.abs(cos))
    )
    a_area, b_area = 4 * w * h, 4 * bw * bh
    shared = tl.minimum(tl.maximum(shared, 0.0), tl.minimum(a_area, b_area))
    union = tl.maximum(a_area - shared + b_area, TINY)
    # Plain float32 division is approximate here, and could lift an IoU that equals a threshold above it.
    iou = tl.div_rn(shared, union) if union.dtype == tl.float32 else shared / union
    return tl.where(meet & (iou > 0), iou, 0.0)


@triton.jit
def _load_boxes(boxes: tl.tensor, index: tl.tensor, count: tl.tensor) -> tuple[tl.tensor, ...]:
    """Centre, half sides, cosine and sine."""
    box, present = boxes + index * 5, index < count
    x, y = tl.load(box, mask=present, other=0), tl.load(box + 1, mask=present, other=0)
    w, h = tl.load(box + 2, mask=present, other=0), tl.load(box + 3, mask=present, other=0)
    angle = tl.load(box + 4, mask=present, other=0)
    return x, y, tl.where(w > 0, w * 0.5, 0.0), tl.where(h > 0, h * 0.5, 0.0), tl.cos(angle), tl.sin(angle)


@triton.jit
def _edge_integral(x0: tl.tensor, y0: tl.tensor, x1: tl.tensor, y1: tl.tensor, w: tl.tensor, h: tl.tensor) -> tl.tensor:
    ya, yb = _limit(y0, h), _limit(y1, h)
    slope = (x1 - x0) / tl.where(tl.abs(y1 - y0) < TINY, 1.0, y1 - y0)
    xa, xb = x0 + (ya - y0) * slope, x1 + (yb - y1) * slope
    low, high = tl.minimum(xa, xb), tl.maximum(xa, xb)
    middle = (_limit(xa, w) + _limit(xb, w)) * 0.5
    pull = tl.maximum(high - w, 0.0) * (w - middle) - tl.maximum(-w - low, 0.0) * (w + middle)
    return (yb - ya) * (middle + pull / tl.maximum(high - low, TINY))


@triton.jit
def _limit(value: tl.tensor, bound: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(value, bound), -bound)
