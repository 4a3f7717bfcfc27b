"""Class folders of generated pictures: a coloured spot on grey noise."""

from pathlib import Path

import numpy as np
from PIL import Image

TINY_CLASSIFIER = str(Path(__file__).with_name("tiny_classifier.py"))
COLOURS = {"blue": (20, 40, 230), "green": (20, 200, 40), "red": (230, 30, 30)}


def spot(colour, rng, size=(40, 32), at=None):
    image = np.repeat(rng.integers(100, 140, (size[1], size[0], 1), dtype=np.uint8), 3, 2)
    side = min(size) // 2
    x, y = at or rng.integers(0, np.subtract(size, side))
    image[y : y + side, x : x + side] = COLOURS[colour]
    return image


def write_spots(folder, counts):
    """`counts` maps a folder below `folder`, whose last name is a colour, to its number of images."""
    rng = np.random.default_rng(0)
    for place, count in counts.items():
        (folder / place).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(spot(Path(place).name, rng)).save(folder / place / f"{number}.png")
    return folder
