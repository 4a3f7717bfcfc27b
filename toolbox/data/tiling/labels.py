"""The labels of a split, as its tiles see them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.clipping import clip_objects
from toolbox.data.tiling.tile import Tile
from toolbox.structures import Fields

KEPT_FROM = 0.7
"""The visible share from which a cut object is learnt from. Below it, the object is difficult."""
DROPPED_BELOW = 0.1


def cut_labels(
    source: Annotations, tiles: Sequence[Sequence[Tile]], paths: Sequence[str]
) -> tuple[Annotations, dict[str, int]]:
    """Labels for the `tiles` of each image, which will lie at `paths`, and counts of what became of objects.

    The counts are of pieces, but for `never_kept`: objects to learn from that no tile holds enough of.
    """
    pieces = [piece for image, own in enumerate(tiles) for piece in _pieces(source, image, own)]
    objects, corners, shares = (np.concatenate(column) for column in zip(*pieces, strict=True))
    counts = [len(piece[0]) for piece in pieces]
    flat = [tile for own in tiles for tile in own]

    best = np.zeros(len(source.labels))
    np.maximum.at(best, objects, shares)
    # An object's largest piece always stays, or a class of huge objects could vanish from the dataset.
    stays = (shares >= np.minimum(DROPPED_BELOW, best[objects])) | source.crowd[objects]
    tiled = replace(
        source,
        paths=np.array(paths, np.dtypes.StringDType()),
        image_ids=np.arange(1, len(flat) + 1),
        sizes=np.array([tile.size for tile in flat]),
        offsets=np.cumsum([0, *counts]),
        corners=corners.round(3) + 0.0,  # the sum turns -0.0 into 0.0
        labels=source.labels[objects],
        crowd=source.crowd[objects],
        difficult=source.difficult[objects] | (shares < KEPT_FROM),
        areas=source.areas[objects] * shares * np.repeat([tile.scale**2 for tile in flat], counts),
        polygons=None if source.polygons is None else np.where(shares == 1, source.polygons[objects], np.array(None)),
        fields=Fields.cat(
            [
                source.fields and source.fields.take(own[0]).transformed(t.matrix.inverse(), t.size)
                for t, own in zip(flat, pieces, strict=True)
            ]
        ),
    )
    fates = {
        "kept": shares >= KEPT_FROM,
        "difficult": stays & (shares < KEPT_FROM),
        "dropped": ~stays,
        "never_kept": ~source.ignored & (best < KEPT_FROM),
    }
    return tiled.keep_objects(stays), {fate: int(mask.sum()) for fate, mask in fates.items()}


def _pieces(source: Annotations, image: int, tiles: Sequence[Tile]) -> list[tuple[np.ndarray, ...]]:
    """For each tile: the objects that show in it [G], their corners there [G, 4, 2] and their shares [G]."""
    own = source.objects_of(image)
    # What overhangs the image was never visible, so it does not count against a tile.
    _, in_image = clip_objects(source.corners[own], tuple(source.sizes[image]))
    pieces: list[tuple[np.ndarray, ...]] = []
    for tile in tiles:
        corners, shares = clip_objects(tile.locate(source.corners[own]), tile.size)
        shown = np.flatnonzero((shares > 0) & (in_image > 0))
        pieces.append((own.start + shown, corners[shown], shares[shown] / in_image[shown]))
    return pieces
