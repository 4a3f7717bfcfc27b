"""A dataset's images with their labels, on one sheet."""

from collections.abc import Sequence

import numpy as np

from toolbox.data.checks.findings import Example
from toolbox.data.io.images import fit_levels
from toolbox.data.io.levels import Levels
from toolbox.data.io.scenes import read_picture
from toolbox.visualization.boxes import draw_boxes, scaled
from toolbox.visualization.pictures import above_lines, contact_sheet, resized
from toolbox.visualization.text import text_mask

_COLUMNS, _SIDE, _TEXT = 5, 400, 14
_MOST_ENLARGED = 4


def draw_examples(examples: Sequence[Example], classes: Sequence[str]) -> np.ndarray:
    levels = fit_levels((each.path for each in examples), examples[0].locate)
    return contact_sheet([_picture(each, classes, levels) for each in examples], _COLUMNS)


def _picture(example: Example, classes: Sequence[str], levels: Levels | None) -> np.ndarray:
    image, origin = read_picture(example.locate(example.path), levels, example.corners)
    picture = resized(image, min(_SIDE / max(image.shape[:2]), _MOST_ENLARGED))
    zoom = np.divide(picture.shape[1::-1], image.shape[1::-1])
    corners, fields = (example.corners - origin) * zoom, scaled(example.fields, zoom, picture, origin)
    caption = text_mask(example.caption[:100], _TEXT)[:, :_SIDE]
    return above_lines(draw_boxes(picture, corners, example.labels, classes, fields=fields), caption)
