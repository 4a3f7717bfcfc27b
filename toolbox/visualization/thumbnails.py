"""Small pictures of the samples that a classifier or a recogniser is given."""

import cv2
import numpy as np

from toolbox.visualization.sheets import contact_sheet
from toolbox.visualization.text import text_mask

WIDTH, HEIGHT = 256, 160
PER_SAMPLE = 4  # this many take the place of one detection image


def thumbnail(image: np.ndarray) -> np.ndarray:
    """Scaled up or down to fit `WIDTH` and `HEIGHT`."""
    scale = min(WIDTH / image.shape[1], HEIGHT / image.shape[0])
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def captioned(image: np.ndarray, truth: str, prediction: str, score: float) -> np.ndarray:
    """A thumbnail above its label and its prediction, for dashboards."""
    lines = f"label: {truth[:60]}", f"model: {prediction[:60]} ({score:.2f})"
    captions = [np.repeat(255 - text_mask(line, 16)[..., None], 3, axis=2) for line in lines]
    return contact_sheet([thumbnail(image), *captions], columns=1)
