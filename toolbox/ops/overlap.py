"""Intersection over union."""

from torch import Tensor

from toolbox.ops import backends
from toolbox.ops.backends import portable
from toolbox.ops.inputs import check_one_device, check_shape, working_dtype
from toolbox.ops.opaque import operator

FEW_PAIRS = 4096  # which are not worth the import of numba


def box_iou(a: Tensor, b: Tensor, aligned: bool = False) -> Tensor:
    """IoU of horizontal boxes ``x1, y1, x2, y2``. Shapes and gradients are as in `box_iou_rotated`."""
    a, b = _checked_pair(a, b, 4, aligned)
    if aligned:
        return portable.horizontal_iou(a, b)
    return _pairwise_horizontal_iou(a.detach(), b.detach())


def box_iou_rotated(a: Tensor, b: Tensor, aligned: bool = False) -> Tensor:
    """Exact IoU of rotated boxes ``cx, cy, w, h, angle``.

    By default every box meets every other, ``[G, 5]`` and ``[N, 5]`` giving ``[G, N]``, with no gradient.
    With ``aligned``, boxes ``[..., 5]`` broadcast against each other and the result is differentiable.

    The result lies in [0, 1], and is exactly 0 for boxes that are apart or have no area. It is float64 if
    either input is, and otherwise float32.
    """
    a, b = _checked_pair(a, b, 5, aligned)
    if aligned:
        return portable.rotated_iou(a, b)
    return _pairwise_rotated_iou(a.detach(), b.detach())


def _table(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[0])


@operator(fake=_table)
def _pairwise_rotated_iou(a: Tensor, b: Tensor) -> Tensor:
    return backends.select(a.device).pairwise_rotated_iou(a, b)


@operator(fake=_table)
def _pairwise_horizontal_iou(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_cpu or len(a) * len(b) <= FEW_PAIRS:
        return portable.all_pairs(portable.horizontal_iou, a, b)
    from toolbox.ops.backends.cpu.horizontal import pairwise_horizontal_iou

    return pairwise_horizontal_iou(a, b)


def _checked_pair(a: Tensor, b: Tensor, columns: int, aligned: bool) -> tuple[Tensor, Tensor]:
    check_shape("a", a, "..." if aligned else "G", columns)
    check_shape("b", b, "..." if aligned else "N", columns)
    check_one_device(a=a, b=b)
    sizes = zip(reversed(a.shape), reversed(b.shape), strict=False)
    if aligned and any(m != n and m != 1 and n != 1 for m, n in sizes):
        raise ValueError(f"Aligned boxes must broadcast, but have shapes {list(a.shape)} and {list(b.shape)}.")
    dtype = working_dtype(a, b)
    return a.to(dtype), b.to(dtype)
