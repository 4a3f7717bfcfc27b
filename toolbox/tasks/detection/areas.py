"""Validation by area, for data that has too few scenes to hold one out."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import shapely

from toolbox.data.annotations import Annotations
from toolbox.data.facts import Facts
from toolbox.data.headers import reconcile
from toolbox.data.io.georeference import LONGITUDE_LATITUDE, Georeference
from toolbox.data.io.rasters import Window, is_raster, part_of
from toolbox.data.io.scenes import open_raster
from toolbox.data.splits.boxes import BoxSplits
from toolbox.data.splits.marks import connected
from toolbox.data.splits.rules import HELD_OUT, Run
from toolbox.data.tiling.labels import cut_labels
from toolbox.data.tiling.tile import Tile
from toolbox.errors import InputError

logger = logging.getLogger(__name__)

FEW_SCENES = 4
SAME_GROUND = 0.25  # of a scene that another covers
SHARE, MOST_OBJECTS = 0.2, 500  # that are held out


class SceneSplits(BoxSplits):
    """Of a few scenes without a validation split, it holds out areas. `areas` is then what a checkpoint must keep."""

    areas: Mapping[str, Sequence[Sequence[int]]] = {}

    def for_training(
        self,
        train_split: str | None = None,
        val_split: str | None = None,
        elsewhere: Self | None = None,
        earlier: Facts | None = None,
    ) -> tuple[Annotations, Annotations]:
        earlier = earlier or {}
        holds_out = self._means_held_out(val_split) or not (val_split or elsewhere or self._has_validation())
        if holds_out and ("classes" not in earlier or "held_out_areas" in earlier):
            whole = self._chosen(train_split, "--train-split", ("train", "trainval"))
            places = georeferences(whole)
            if places and len(set(same_ground(places))) <= FEW_SCENES:
                whole, known = reconcile(whole, need_images=True), earlier.get("held_out_areas", {})
                marks = list(map(str, self.contents(whole)))
                areas = {
                    mark: known.get(mark) or own for mark, own in zip(marks, divided_alike(whole, places), strict=True)
                }
                if any(len(windows) > 1 for windows in areas.values()):
                    self.areas, self.seen = areas, self._record(whole, whole.take_images([]), earlier)[0]
                    logger.info("%s has too few scenes to hold one out, so an area of each validates.", self.path)
                    return self._side(whole, areas, 0), replace(self._side(whole, areas, 1), split=HELD_OUT)
        return super().for_training(train_split, val_split, elsewhere, earlier)

    def for_checkpoint(
        self, root: str, split: str | None, facts: Facts, run: Run, opener: Callable[[str], Any]
    ) -> tuple[Annotations, frozenset[str]]:
        if (areas := facts.get("held_out_areas")) and (
            self._means_held_out(split) or not (split or self._has_validation())
        ):
            own = run.split if run.split and all(map(self._find, run.split.split("+"))) else None
            whole = self._chosen(own, "--split", ("train", "trainval", "test"))
            if any(str(mark) in areas for mark in self.contents(whole)):
                return replace(self._side(reconcile(whole, need_images=True), areas, 1), split=HELD_OUT), frozenset()
        return super().for_checkpoint(root, split, facts, run, opener)

    def _tenth(self, labels: Annotations, groups: np.ndarray) -> np.ndarray:
        if places := georeferences(labels):
            groups = connected(groups + 1, same_ground(places) + 1)
        return super()._tenth(labels, groups)

    def _side(self, whole: Annotations, areas: Mapping[str, Sequence[Sequence[int]]], side: int) -> Annotations:
        """0 is that of training. A scene that the run did not have is all on the other."""
        sizes, marks = whole.sizes.tolist(), self.contents(whole)
        windows = [areas.get(str(mark), [(0, 0, *size)] * 2) for mark, size in zip(marks, sizes, strict=True)]
        return in_parts(
            whole, [[Tile((a, b, c, d)) for a, b, c, d in own[side : side + 1] if a < c and b < d] for own in windows]
        )


def georeferences(labels: Annotations) -> list[Georeference | None] | None:
    """None unless all are scenes."""
    paths, rasters = labels.paths.tolist(), []
    with suppress(InputError):  # the checks before training report it
        for path in paths if all(map(is_raster, paths)) else ():
            if (raster := open_raster(path)) is None:
                return None
            rasters.append(raster.georeference)
    return rasters if len(rasters) == len(paths) else None


def same_ground(places: Sequence[Georeference | None]) -> np.ndarray:
    """[N]: for each scene, the first of those that it is joined to by overlaps, such as other dates of one place."""
    from scipy.sparse import coo_array, csgraph

    outlines = (each.outline(LONGITUDE_LATITUDE) if each else np.full((1, 2), np.nan) for each in places)
    hulls = np.array([shapely.MultiPoint(each).convex_hull if np.isfinite(each).all() else None for each in outlines])
    first, second = shapely.STRtree(hulls).query(hulls, "intersects")
    shared = shapely.area(shapely.intersection(hulls[first], hulls[second])) / shapely.area(hulls[first])
    links = coo_array(
        (np.ones((joined := shared > SAME_GROUND).sum()), (first[joined], second[joined])), (len(hulls),) * 2
    )
    groups = csgraph.connected_components(links, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups]


def divided_alike(labels: Annotations, places: Sequence[Georeference | None]) -> list[list[Window]]:
    """`divided` for each scene, along one line for those on the same ground."""
    result: list[list[Window]] = []
    for image, first in enumerate(same_ground(places).tolist()):
        own, leader = places[image], places[first]
        if first == image or not (own and leader):
            result.append(divided(labels, image))
            continue
        corners = (own.to_pixels(leader.to_map(np.reshape(each, (2, 2))), leader.crs) for each in result[first])
        windows = [np.sort(each, 0).round().clip(0, own.size).astype(int).ravel().tolist() for each in corners]
        result.append([(a, b, c, d) for a, b, c, d in windows])
    return result


def divided(labels: Annotations, image: int) -> list[Window]:
    """A window to train on and one to validate on, or only the first. The line between them cuts few objects."""
    low, high = (each[labels.objects_of(image)] for each in labels.bounds)
    size, wanted = labels.sizes[image], min(SHARE * len(low), MOST_OBJECTS / len(labels))
    best: tuple[float, list[Window]] = np.inf, [(0, 0, int(size[0]), int(size[1]))]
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
        path if tile == Tile((0, 0, width, height)) else part_of(path, tile.window, tile.size)
        for path, (width, height), own in zip(labels.paths.tolist(), labels.sizes.tolist(), tiles, strict=True)
        for tile in own
    ]
    return cut_labels(labels, tiles, paths)[0]
