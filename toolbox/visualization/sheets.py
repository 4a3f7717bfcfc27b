"""Several pictures in one."""

from collections.abc import Sequence

import numpy as np

PAPER = 255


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
