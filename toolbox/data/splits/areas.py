"""Validation by area, for data that has too few scenes to hold one out."""

from collections.abc import Sequence

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.io.rasters import Window, is_raster, part_of
from toolbox.data.io.scenes import open_raster
from toolbox.data.tiling.labels import cut_labels
from toolbox.data.tiling.tile import Tile
from toolbox.errors import InputError

FEW_SCENES, FEWEST_OBJECTS = 4, 2
SHARE, MOST_OBJECTS = 0.2, 500  # that are held out


def is_a_few_scenes(labels: Annotations) -> bool:
    paths = labels.paths.tolist()
    if len(paths) > FEW_SCENES or labels.counts.max() < FEWEST_OBJECTS or not all(map(is_raster, paths)):
        return False
    try:
        return all(map(open_raster, paths))
    except InputError:  # the checks before training report it
        return False


def divided(labels: Annotations, image: int) -> list[Window]:
    """A window to train on and one to validate on, or only the first. The line between them cuts few objects."""
    low, high = (each[labels.objects_of(image)] for each in labels.bounds)
    size, wanted = labels.sizes[image], min(SHARE * len(low), MOST_OBJECTS / len(labels))
    best: tuple[float, list[Window]] = np.inf, [(0, 0, *size.tolist())]
    for axis in (0, 1):
        starts, ends = np.sort(low[:, axis]), np.sort(high[:, axis])
        edges = np.sort(np.concatenate([starts, ends]))
        lines = np.unique(((edges[1:] + edges[:-1]) / 2).round().clip(1, size[axis] - 1)).astype(int)
        before, after = ends.searchsorted(lines, "right"), len(low) - starts.searchsorted(lines)
        for held, rest, first in ((after, before, False), (before, after, True)):
            costs = np.where((held > 0) & (rest > 0), np.abs(held - wanted) + len(low) - held - rest, np.inf)
            if len(lines) and costs.min() < best[0]:
                near, far = [0, 0, *size.tolist()], [0, 0, *size.tolist()]
                near[2 + axis] = far[axis] = int(lines[costs.argmin()])
                best = costs.min(), [(a, b, c, d) for a, b, c, d in ((far, near) if first else (near, far))]
    return best[1]


def in_parts(labels: Annotations, tiles: Sequence[Sequence[Tile]]) -> Annotations:
    """The labels of each image's `tiles`, as images of their own. No pixel is copied."""
    paths = [
        path if tile == Tile((0, 0, *size)) else part_of(path, tile.window, tile.size)
        for path, size, own in zip(labels.paths.tolist(), labels.sizes.tolist(), tiles, strict=True)
        for tile in own
    ]
    return cut_labels(labels, tiles, paths)[0]
