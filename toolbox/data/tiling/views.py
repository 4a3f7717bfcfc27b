"""Whether detections from different tiles show one object.

Boxes and the `windows` of their tiles are in the pixels of the large image.
"""

import numpy as np

from toolbox.deferred import Tensor, torch
from toolbox.structures import ROTATED, box_type_of

MAX_MISFIT = 0.1
# Half-widths of a bar along the diagonal of a unit box. The last bar fills the box.
_BARS = np.array([0.02, 0.04, 0.06, 0.08, 0.12, 0.16, 0.24, 0.32, 0.5, 1])


def pair_costs(boxes: Tensor, windows: np.ndarray, cut: np.ndarray, threshold: float) -> np.ndarray:
    """[P]: the doubt that each pair of `boxes` [P, 2, D] is one object, infinite where it is not.

    A pair is compared within the area that both tiles see. `cut` [P, 2] marks boxes that end at a seam.
    """
    box_type = box_type_of(boxes)

    def intersection(a: Tensor, b: Tensor) -> np.ndarray:
        iou = box_type.overlaps(a, b, aligned=True)
        return (iou / (1 + iou) * (box_type.areas(a) + box_type.areas(b))).numpy()

    low, high = windows[..., :2].max(1), windows[..., 2:].min(1)
    common = box_type.from_centres(torch.from_numpy(low + high) / 2, torch.from_numpy(high - low))
    seen = intersection(boxes, common[:, None]).clip(min=1e-12)
    shared = intersection(boxes[:, 0], boxes[:, 1])
    plain_iou = shared / (box_type.areas(boxes).sum(1).numpy() - shared)
    shared = np.minimum(shared, seen.min(1))  # rotated boxes can overhang their tiles
    iou = shared / (seen.sum(1) - shared)
    # The box around a piece can be much smaller than that part of the box around the whole.
    contained = (cut * shared[:, None] / seen).max(1)
    same = np.maximum(iou, contained) > threshold

    doubt = 1 - iou
    if box_type is not ROTATED:
        possible = same | cut.all(1)
        doubt[possible] = misfit(boxes.numpy()[possible], windows[possible])
        same |= possible & (doubt < MAX_MISFIT)
    # Any two boxes that fill the common area agree in it, and many do in a sliver, so such pairs wait.
    fills = shared > 0.9 * (high - low).prod(1)
    return np.where(same, doubt + 0.1 * (fills + 1 - plain_iou), np.inf)


def misfit(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """[...]: how far horizontal `boxes` [..., V, 4] are from being the views of one object in V tiles.

    The pieces of a slanting object have boxes that touch only near their corners, so overlap says little.
    This tries bars of several widths along both diagonals of the box around all views. For the bar that
    explains them best, it returns the worst error of any side, as a share of that box.
    """
    low, high = boxes[..., :2].min(-2, keepdims=True), boxes[..., 2:].max(-2, keepdims=True)
    views = (np.stack([boxes, windows]) - np.tile(low, 2)) / np.tile(high - low, 2)
    mirrored = views[..., [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]
    boxes, windows = np.stack([views, mirrored], 1).clip(0, 1)[..., None, :]  # [2, ..., V, 1, 4]
    starts = np.maximum(windows[..., :2], windows[..., [1, 0]] - _BARS[:, None])
    ends = np.minimum(windows[..., 2:], windows[..., [3, 2]] + _BARS[:, None])
    errors = np.abs(np.concatenate([starts, ends], -1) - boxes)  # [2, ..., V, bars, 4]
    return errors.max((-3, -1)).min((0, -1))
