"""Whole pictures: scaled, put together on a sheet, and saved."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from toolbox.errors import InputError, ToolboxError, one_line

PAPER = 255
HUGE = 2**26  # bytes, from which a PNG is compressed quickly rather than well
LONGEST_JPEG_SIDE = 65_500


def enlarged(image: np.ndarray, min_side: int) -> np.ndarray:
    """A new array, whose longer side is at least `min_side`."""
    scale = min_side / max(image.shape[:2])
    if scale <= 1:
        return np.array(image, order="C")
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)


def resized(image: np.ndarray, scale: float) -> np.ndarray:
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def above_lines(picture: np.ndarray, *masks: np.ndarray) -> np.ndarray:
    """With a line of text for each of `masks` centred under it."""
    return contact_sheet([picture, *(np.repeat(PAPER - mask[..., None], 3, 2) for mask in masks)], columns=1)


def contact_sheet(pictures: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """The pictures row by row with white gaps between them, each unscaled in the middle of its cell."""
    if not len(pictures) or columns < 1:
        raise ValueError(f"A sheet needs a picture and a column, not {len(pictures)} and {columns}.")
    columns = min(columns, len(pictures))
    sizes = np.zeros((-(-len(pictures) // columns), columns, 2), int)
    sizes.reshape(-1, 2)[: len(pictures)] = [picture.shape[:2] for picture in pictures]
    heights, widths = sizes[..., 0].max(1), sizes[..., 1].max(0)
    gap = max(4, sizes.max() // 80)
    tops, lefts = (np.cumsum([0, *(lengths + gap)]) for lengths in (heights, widths))
    sheet = np.full((tops[-1] - gap, lefts[-1] - gap, 3), PAPER, np.uint8)
    for index, picture in enumerate(pictures):
        (row, column), (height, width) = divmod(index, columns), picture.shape[:2]
        top, left = tops[row] + (heights[row] - height) // 2, lefts[column] + (widths[column] - width) // 2
        sheet[top : top + height, left : left + width] = picture
    return sheet


def side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return contact_sheet([left, right], columns=2)


def save_picture(path: str | Path, picture: np.ndarray) -> None:
    """Write in the format that the suffix names, and make the folder if need be."""
    path, (height, width) = Path(path), picture.shape[:2]
    Image.preinit()  # the usual formats, since importing all of them takes longer than saving
    kind = Image.EXTENSION.get(path.suffix.lower()) or Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE:
        raise InputError(f"{path}: the suffix names no picture format. Use .jpg or .png.")
    if kind == "JPEG" and max(width, height) > LONGEST_JPEG_SIDE:
        raise ToolboxError(f"Could not write {path}: a JPEG cannot hold {width} x {height} pixels. Use .png.")
    # Halving the colour resolution, as JPEG does by default, smears thin coloured lines.
    options = {"quality": 90, "subsampling": 0} if kind == "JPEG" else {}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path, kind, compress_level=6 if picture.nbytes < HUGE else 1, **options)
    except (OSError, ValueError) as error:
        raise ToolboxError(f"Could not write {path}: {one_line(error)}.") from error
