"""Rotated IoU and NMS on the CPU, computed in float64.

Both compare one box with many, in two SIMD passes: a cheap one that finds the boxes whose bounding rectangles
meet its own, and the exact formula of `portable.rotated_iou` on those alone.
"""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from toolbox.ops.backends.cpu.runtime import in_parallel, inlined, kernel, spans
from toolbox.ops.backends.portable import TINY

# A table has a column per box and these rows. W and H are half sides; a reach is half a bounding side.
X, Y, W, H, COS, SIN, REACH_X, REACH_Y = range(8)
# Boxes compared at a time: their table stays in cache, and a run of anchors often misses a box entirely.
BLOCK = 512
# Waking a thread for fewer pairs than this costs more than it saves.
PAIRS_PER_TASK = 1 << 18


def pairwise_rotated_iou(a: Tensor, b: Tensor) -> Tensor:
    first, second = a.contiguous().numpy(), b.contiguous().numpy()
    # NumPy takes large arrays from the system already zeroed and in huge pages, far faster than torch.zeros.
    out = np.zeros((len(a), len(b)), first.dtype)
    if len(b) >= len(a):
        in_parallel(
            lambda part: _fill_iou(first, second[part], out, 0, part.start),
            spans(len(b), max(BLOCK, PAIRS_PER_TASK // max(len(a), 8))),
        )
    else:
        in_parallel(
            lambda part: _fill_iou(first[part], second, out, part.start, 0),
            spans(len(a), max(BLOCK, PAIRS_PER_TASK // max(len(b), 8))),
        )
    return torch.from_numpy(out)


def rotated_survivors(boxes: Tensor, class_sizes: list[int], threshold: float) -> Tensor:
    ranked = boxes.numpy()
    kept = np.ones(len(boxes), bool)

    def suppress(run: slice) -> None:
        # Sorted by x, the boxes that one box can touch lie side by side.
        by_x = ranked[run, X].argsort()
        places = by_x.argsort()
        kept[run] = _survivors(ranked[run][by_x], places, ranked.dtype.type(threshold))[places]

    edges = itertools.accumulate(class_sizes, initial=0)
    in_parallel(suppress, [slice(start, stop) for start, stop in itertools.pairwise(edges) if stop > start + 1])
    return torch.from_numpy(kept)


@kernel
def _fill_iou(a: np.ndarray, b: np.ndarray, out: np.ndarray, top: int, left: int) -> None:
    """Write the IoUs that are not 0 into ``out[top:, left:]``."""
    rows, columns = _table(a), _table(b)
    near, gathered, ious = _scratch(a)
    for start in range(0, len(b), BLOCK):
        stop = min(start + BLOCK, len(b))
        for i in range(len(a)):
            for k in range(_compare(rows, i, columns, start, stop, near, gathered, ious)):
                out[top + i, left + near[k]] = ious[k]


@kernel
def _survivors(boxes: np.ndarray, best_first: np.ndarray, threshold: float) -> np.ndarray:
    """Greedy NMS of one class, whose ``boxes`` are sorted by x and visited in the order ``best_first``."""
    table = _table(boxes)
    near, gathered, ious = _scratch(boxes)
    kept = np.empty(len(boxes), np.bool_)
    widest = 0.0
    for i in range(len(boxes)):
        kept[i] = True
        widest = max(widest, table[REACH_X, i])
    for i in best_first:
        if not kept[i]:
            continue
        reach = table[REACH_X, i] + widest
        first, last = _count_below(table[X], table[X, i] - reach), _count_below(table[X], table[X, i] + reach)
        for start in range(first, last, BLOCK):
            for k in range(_compare(table, i, table, start, min(start + BLOCK, last), near, gathered, ious)):
                if ious[k] > threshold and near[k] != i:
                    kept[near[k]] = False
                    table[REACH_X, near[k]] = -np.inf
        # A box whose fate is settled goes out of reach, so that no later box is compared with it.
        table[REACH_X, i] = -np.inf
    return kept


@kernel
def _table(boxes: np.ndarray) -> np.ndarray:
    table = np.empty((8, len(boxes)))
    for i in range(len(boxes)):
        x, y, angle = np.float64(boxes[i, 0]), np.float64(boxes[i, 1]), np.float64(boxes[i, 4])
        w, h, cos, sin = 0.5 * boxes[i, 2], 0.5 * boxes[i, 3], math.cos(angle), math.sin(angle)
        table[X, i], table[Y, i], table[W, i], table[H, i] = x, y, w, h
        table[COS, i], table[SIN, i] = cos, sin
        has_area = w > 0 and h > 0 and math.isfinite(x + y + w + h + angle)
        table[REACH_X, i] = w * abs(cos) + h * abs(sin) if has_area else -np.inf
        table[REACH_Y, i] = w * abs(sin) + h * abs(cos)
    return table


@inlined
def _scratch(like: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.empty(BLOCK, np.int64), np.empty((6, BLOCK)), np.empty(BLOCK, like.dtype)


@inlined
def _count_below(ascending: np.ndarray, value: float) -> int:
    """``np.searchsorted``, which takes numba seconds to compile."""
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low


@kernel
def _compare(
    a: np.ndarray,
    i: int,
    b: np.ndarray,
    start: int,
    stop: int,
    near: np.ndarray,
    gathered: np.ndarray,
    ious: np.ndarray,
) -> int:
    """How many columns ``start:stop`` of table ``b`` may touch column ``i`` of ``a``.

    Their indices are left at the front of ``near``, and their IoUs at the front of ``ious``.
    """
    x, y, reach_x, reach_y = a[X, i], a[Y, i], a[REACH_X, i], a[REACH_Y, i]
    count = 0
    for k in range(stop - start):
        j = np.uint64(start + k)  # Unsigned, or the check for a negative index would prevent SIMD.
        meets = (abs(b[X, j] - x) < b[REACH_X, j] + reach_x) & (abs(b[Y, j] - y) < b[REACH_Y, j] + reach_y)
        near[k] = meets
        count += meets
    if count == 0:
        return 0

    count = 0
    for k in range(stop - start):
        meets = near[k]
        near[np.uint64(count)] = start + k
        count += meets
    for row in range(6):
        for k in range(count):
            gathered[row, k] = b[row, np.uint64(near[k])]

    w, h, cos, sin = a[W, i], a[H, i], a[COS, i], a[SIN, i]
    for k in range(count):
        dx, dy, b_cos, b_sin = gathered[X, k] - x, gathered[Y, k] - y, gathered[COS, k], gathered[SIN, k]
        centre = dx * cos + dy * sin, dy * cos - dx * sin
        turn = b_cos * cos + b_sin * sin, b_sin * cos - b_cos * sin
        ious[k] = _iou(w, h, gathered[W, k], gathered[H, k], centre, turn)
    return count


@inlined
def _iou(w: float, h: float, bw: float, bh: float, centre: tuple[float, float], turn: tuple[float, float]) -> float:
    """IoU of ``[-w, w] x [-h, h]`` and a box with half sides ``bw, bh``, turned by ``(cos, sin)``."""
    (x, y), (cos, sin) = centre, turn
    ux, uy, vx, vy = bw * cos, bw * sin, -bh * sin, bh * cos
    x0, x1, x2, x3 = x - (ux + vx), x + (ux - vx), x + (ux + vx), x - (ux - vx)
    y0, y1, y2, y3 = y - (uy + vy), y + (uy - vy), y + (uy + vy), y - (uy - vy)
    shared = (
        _edge_integral(x0, y0, x1, y1, w, h)
        + _edge_integral(x1, y1, x2, y2, w, h)
        + _edge_integral(x2, y2, x3, y3, w, h)
        + _edge_integral(x3, y3, x0, y0, w, h)
    )
    apart = (
        (abs(x) >= w + abs(ux) + abs(vx))
        | (abs(y) >= h + abs(uy) + abs(vy))
        | (abs(x * cos + y * sin) >= bw + w * abs(cos) + h * abs(sin))
        | (abs(y * cos - x * sin) >= bh + w * abs(sin) + h * abs(cos))
    )
    a_area, b_area = 4 * w * h, 4 * bw * bh
    shared = _clamp(0.0 if apart else shared, 0.0, _least(a_area, b_area))
    return shared / _most(a_area - shared + b_area, TINY)


@inlined
def _edge_integral(x0: float, y0: float, x1: float, y1: float, w: float, h: float) -> float:
    ya, yb = _clamp(y0, -h, h), _clamp(y1, -h, h)
    slope = (x1 - x0) / (1.0 if abs(y1 - y0) < TINY else y1 - y0)
    xa, xb = x0 + (ya - y0) * slope, x1 + (yb - y1) * slope
    low, high = _least(xa, xb), _most(xa, xb)
    middle = (_clamp(xa, -w, w) + _clamp(xb, -w, w)) / 2
    pull = _most(high - w, 0.0) * (w - middle) - _most(-w - low, 0.0) * (w + middle)
    return (yb - ya) * (middle + pull / _most(high - low, TINY))


# Each is one SIMD instruction, whereas the built-in min and max take several to treat NaN as Python does.
@inlined
def _least(a: float, b: float) -> float:
    return a if a < b else b


@inlined
def _most(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def _clamp(value: float, low: float, high: float) -> float:
    return _least(_most(value, low), high)
