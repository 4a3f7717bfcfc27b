"""Cuts a box out of an image, as an upright picture."""

import math

import cv2
import numpy as np

from toolbox.data.io.bands import as_picture, by_threes
from toolbox.data.io.scenes import Scene
from toolbox.data.transforms.base import translation


def straighten(image: np.ndarray | Scene, box: np.ndarray) -> np.ndarray:
    """The pixels of a rotated `box` (cx, cy, w, h, angle), turned so that `w` runs across, at the image's scale.

    Where the box overhangs the image, the nearest pixels are repeated.
    """
    x, y, width, height, angle = box.tolist()
    size = straightened_sizes(box).tolist()
    cos, sin = math.cos(angle), math.sin(angle)
    axes = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ np.diag([width / size[0], height / size[1], 1])
    # OpenCV warps nothing over 32767 pixels a side, so it gets only the surroundings of the box.
    reach = np.abs(axes[:2, :2]) @ size / 2 + 1
    limits = np.array(image.shape[1::-1])
    left, top = np.clip(np.floor(box[:2] - reach), 0, limits - 1).astype(int)
    right, bottom = np.clip(np.ceil(box[:2] + reach), [left + 1, top + 1], limits).astype(int)
    # It also puts the centre of pixel i at i, where we have it at i + 0.5.
    to_image = translation(x - left - 0.5, y - top - 0.5) @ axes @ translation(0.5 - size[0] / 2, 0.5 - size[1] / 2)

    def warp(around: np.ndarray) -> np.ndarray:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(around, to_image[:2], size, None, flags, cv2.BORDER_REPLICATE)

    return by_threes(warp, image[top:bottom, left:right])


def picture_of(image: np.ndarray | Scene, box: np.ndarray) -> np.ndarray:
    """`straighten`, in RGB whatever the image's bands."""
    return as_picture(straighten(image, box))


def straightened_sizes(boxes: np.ndarray) -> np.ndarray:
    """[..., 5] -> [..., 2]: the width and height of what `straighten` returns."""
    return boxes[..., 2:4].round().clip(1).astype(np.int64)


def least_turned(boxes: np.ndarray) -> np.ndarray:
    """The same rectangles [K, 5] with angles within 45 degrees of 0, so that what stands upright stays so."""
    quarters = np.floor(boxes[:, 4:] / (math.pi / 2) + 0.5)
    sides = np.where(quarters % 2 == 1, boxes[:, [3, 2]], boxes[:, [2, 3]])
    return np.hstack([boxes[:, :2], sides, boxes[:, 4:] - quarters * math.pi / 2])
