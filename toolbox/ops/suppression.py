"""Greedy non-maximum suppression."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from toolbox.ops import backends
from toolbox.ops.backends import portable
from toolbox.ops.inputs import check_one_device, check_shape, working_dtype
from toolbox.ops.opaque import operator

FEW_BOXES = 256  # which are not worth the import of numba or torchvision


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None) -> Tensor:
    """`nms_rotated` for horizontal boxes ``[N, 4]``."""
    check_shape("boxes", boxes, "N", 4)
    return _suppress(_horizontal_survivors, boxes, scores, iou_threshold, labels)


def nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None) -> Tensor:
    """Indices of the boxes ``[N, 5]`` to keep, best score first; of equal scores, the lower index first.

    A box is dropped when its IoU with a better box that was kept is above ``iou_threshold``. With ``labels``
    ``[N]``, only boxes of one label compete.
    """
    check_shape("boxes", boxes, "N", 5)
    return _suppress(_rotated_survivors, boxes, scores, iou_threshold, labels)


def nms_mask(boxes: Tensor, run_sizes: list[int], iou_threshold: float) -> Tensor:
    """Which boxes, of either type, survive NMS within their runs. Each run is sorted best first.

    Unlike indices, the mask has a shape that does not depend on the values.
    """
    survivors = _rotated_survivors if boxes.shape[1] == 5 else _horizontal_survivors
    return survivors(boxes.detach().to(working_dtype(boxes)), run_sizes, float(iou_threshold))


def _suppress(
    survivors: Callable[[Tensor, list[int], float], Tensor],
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None,
) -> Tensor:
    """Sort by label, then by score, so that ``survivors`` sees each class as one run of boxes, best first."""
    check_shape("scores", scores, len(boxes))
    if labels is not None:
        check_shape("labels", labels, len(boxes))
    check_one_device(boxes=boxes, scores=scores, labels=labels)
    if not iou_threshold >= 0:
        raise ValueError(f"iou_threshold must be 0 or more, not {iou_threshold}.")

    ranking = scores.detach().argsort(descending=True, stable=True)
    if len(boxes) == 0:
        return ranking
    boxes = boxes.detach().to(working_dtype(boxes))
    if labels is None:
        return ranking.masked_select(survivors(boxes[ranking], [len(boxes)], float(iou_threshold)))
    # gather and scatter stay on one thread at these sizes, where indexing would stop to wake the others.
    sorted_labels, by_label = labels.gather(0, ranking).sort(stable=True)
    class_sizes = sorted_labels.unique_consecutive(return_counts=True)[1].tolist()
    kept = survivors(boxes[ranking.gather(0, by_label)], class_sizes, float(iou_threshold))
    return ranking.masked_select(kept.scatter(0, by_label, kept))


def _mask(boxes: Tensor, class_sizes: list[int], threshold: float) -> Tensor:
    return boxes.new_empty(boxes.shape[0], dtype=torch.bool)


@operator(fake=_mask)
def _rotated_survivors(boxes: Tensor, class_sizes: list[int], threshold: float) -> Tensor:
    return backends.select(boxes.device).rotated_survivors(boxes, class_sizes, threshold)


@operator(fake=_mask)
def _horizontal_survivors(boxes: Tensor, class_sizes: list[int], threshold: float) -> Tensor:
    if len(boxes) <= FEW_BOXES:
        runs = np.repeat(np.arange(len(class_sizes)), class_sizes)
        covers = portable.horizontal_iou(boxes.unsqueeze(1), boxes).cpu().double().numpy() > threshold
        return torch.from_numpy(portable.uncovered(covers & (runs[:, None] == runs))).to(boxes.device)
    if boxes.is_cpu:
        from toolbox.ops.backends.cpu.horizontal import horizontal_survivors

        return horizontal_survivors(boxes, class_sizes, threshold)
    import torchvision

    kept = boxes.new_zeros(len(boxes), dtype=torch.bool)
    # Ranks stand in for scores, so the outcome of a tie does not rest on how torchvision sorts.
    ranks = torch.arange(len(boxes), 0, -1, dtype=boxes.dtype, device=boxes.device)
    for run, rank, mask in zip(*(part.split(class_sizes) for part in (boxes, ranks, kept)), strict=True):
        mask[torchvision.ops.nms(run, rank, threshold)] = True
    return kept
