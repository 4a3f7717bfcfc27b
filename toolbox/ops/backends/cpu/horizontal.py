"""IoU and NMS of horizontal boxes on the CPU, in SIMD passes. They round exactly as `portable.horizontal_iou` does."""

import numpy as np
import torch
from torch import Tensor

from toolbox.ops.backends.cpu.runtime import inlined, kernel
from toolbox.ops.backends.portable import TINY


def pairwise_horizontal_iou(a: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(len(a), len(b))
    limits = torch.tensor([0, TINY], dtype=a.dtype).numpy()  # in the boxes' precision, which a literal would widen
    _fill(a.contiguous().numpy(), b.T.contiguous().numpy(), limits, out.numpy())
    return out


def horizontal_survivors(boxes: Tensor, class_sizes: list[int], threshold: float) -> Tensor:
    kept = torch.ones(len(boxes), dtype=torch.bool)
    limits = torch.tensor([0, TINY], dtype=boxes.dtype).numpy()
    for run, own in zip(boxes.split(class_sizes), kept.split(class_sizes), strict=True):
        _suppress(run.contiguous().numpy(), run.T.contiguous().numpy(), limits, threshold, own.numpy())
    return kept


@kernel
def _suppress(boxes: np.ndarray, columns: np.ndarray, limits: np.ndarray, threshold: float, kept: np.ndarray) -> None:
    ious = np.empty(len(boxes), boxes.dtype)
    for i in range(len(boxes)):
        if kept[i]:
            later, row = kept[i + 1 :], ious[i + 1 :]
            _fill_row(boxes[i], columns, i + 1, limits, row)
            for j in range(len(row)):
                later[j] &= row[j] <= threshold


@kernel
def _fill(a: np.ndarray, b: np.ndarray, limits: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(a)):
        _fill_row(a[i], b, 0, limits, out[i])


@inlined
def _fill_row(box: np.ndarray, columns: np.ndarray, first: int, limits: np.ndarray, row: np.ndarray) -> None:
    """With the IoU of each box of `columns` [4, N] from the `first` on."""
    zero, tiny = limits[0], limits[1]
    lefts, tops, rights, bottoms = columns[0][first:], columns[1][first:], columns[2][first:], columns[3][first:]
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    area = (right - left) * (bottom - top)
    for j in range(len(row)):
        x1, y1, x2, y2 = lefts[j], tops[j], rights[j], bottoms[j]
        width = (right if right < x2 else x2) - (left if left > x1 else x1)
        height = (bottom if bottom < y2 else y2) - (top if top > y1 else y1)
        shared = width * height
        union = area + (x2 - x1) * (y2 - y1) - shared
        iou = shared / (tiny if union < tiny else union)
        row[j] = iou if (width > zero) & (height > zero) & (iou > zero) else zero  # NaN fails the last
