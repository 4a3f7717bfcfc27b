"""Labels made in memory."""

from pathlib import Path

import numpy as np

from toolbox.data.annotations import Annotations


def annotations(images, classes, oriented):
    """`images` holds for each image a list of (four corners, label)."""
    objects = [each for image in images for each in image]
    return Annotations(
        source=Path("generated"),
        format="generated",
        split="all",
        classes=tuple(classes),
        category_ids=tuple(range(1, len(classes) + 1)),
        oriented=oriented,
        voc_metrics=False,
        paths=np.array([f"{n}.jpg" for n in range(len(images))], np.dtypes.StringDType()),
        image_ids=np.arange(1, len(images) + 1),
        sizes=np.tile([64, 32], (len(images), 1)),
        offsets=np.cumsum([0, *map(len, images)]),
        corners=np.array([corners for corners, _ in objects], float).reshape(-1, 4, 2),
        labels=np.array([label for _, label in objects], np.int64),
        crowd=np.zeros(len(objects), bool),
        difficult=np.zeros(len(objects), bool),
        areas=np.full(len(objects), np.nan),
    )
