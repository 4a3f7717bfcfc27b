"""IoU of horizontal boxes on the CPU, in one SIMD pass. It rounds exactly as `portable.horizontal_iou` does."""

import numpy as np
import torch
from torch import Tensor

from toolbox.ops.backends.cpu.runtime import kernel
from toolbox.ops.backends.portable import TINY


def pairwise_horizontal_iou(a: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(len(a), len(b))
    limits = torch.tensor([0, TINY], dtype=a.dtype).numpy()  # in the boxes' precision, which a literal would widen
    _fill(a.contiguous().numpy(), b.T.contiguous().numpy(), limits, out.numpy())
    return out


@kernel
def _fill(a: np.ndarray, b: np.ndarray, limits: np.ndarray, out: np.ndarray) -> None:
    zero, tiny = limits[0], limits[1]
    lefts, tops, rights, bottoms = b[0], b[1], b[2], b[3]
    for i in range(len(a)):
        left, top, right, bottom, row = a[i, 0], a[i, 1], a[i, 2], a[i, 3], out[i]
        area = (right - left) * (bottom - top)
        for j in range(len(row)):
            x1, y1, x2, y2 = lefts[j], tops[j], rights[j], bottoms[j]
            width = (right if right < x2 else x2) - (left if left > x1 else x1)
            height = (bottom if bottom < y2 else y2) - (top if top > y1 else y1)
            shared = width * height
            union = area + (x2 - x1) * (y2 - y1) - shared
            iou = shared / (tiny if union < tiny else union)
            row[j] = iou if (width > zero) & (height > zero) & (iou > zero) else zero  # NaN fails the last
