"""Turns the detections of overlapping tiles into those of the whole image.

NMS cannot: a piece of an object overlaps the whole too little to be suppressed, and may outscore it.
Instead, detections that agree where both of their tiles see them count as views of one object. The object
is reported from a tile that holds all of it, or else joined up from its pieces.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from toolbox.data.tiling.tile import Tile
from toolbox.data.tiling.views import misfit, pair_costs
from toolbox.deferred import torch
from toolbox.structures import HORIZONTAL, ROTATED, Detections

# The IoU of two views of a thin rotated box falls quickly with a small error in the angle.
DEFAULT_IOU = {HORIZONTAL.name: 0.5, ROTATED.name: 0.3}
DOUBTFUL = 0.25  # a view that scores below this share of its object's best has no say in the box
PAIRS_AT_ONCE = 20_000
OUTWARD = np.array([-1, -1, 1, 1])  # the sign that moves each of x1, y1, x2, y2 away from the centre


def merge_detections(
    tiles: Sequence[Tile], detections: Sequence[Detections], image_size: tuple[int, int], threshold: float | None
) -> Detections:
    device = detections[0].boxes.device
    parts = [part.to("cpu").transformed(tile.matrix, image_size) for tile, part in zip(tiles, detections, strict=True)]
    found = Detections.cat(parts)
    box_type, boxes = found.box_type, found.boxes.detach().double()
    threshold = DEFAULT_IOU[box_type.name] if threshold is None else threshold
    owners = np.repeat(np.arange(len(tiles)), [len(part) for part in parts])
    windows = np.array([tile.window for tile in tiles], np.float64)
    extents = HORIZONTAL.clip(box_type.enclosing(boxes), image_size).numpy()

    pairs = _touching_pairs(extents, found.labels.numpy(), owners, windows)
    cut = _reaches_a_seam(extents, windows[owners], image_size)
    batches = np.split(pairs, range(PAIRS_AT_ONCE, len(pairs), PAIRS_AT_ONCE))
    costs = np.concatenate([pair_costs(boxes[b], windows[owners[b]], cut[b], threshold) for b in batches])

    def misfit_of(views: list[int]) -> float:
        all_pieces = box_type is HORIZONTAL and cut[views].all()
        return float(misfit(extents[views], windows[owners[views]])) if all_pieces else 0

    pairs, costs = pairs[costs < np.inf], costs[costs < np.inf]
    objects = _group(pairs, costs, owners, misfit_of)
    best = torch.zeros(len(found), dtype=found.scores.dtype).scatter_reduce(
        0, torch.from_numpy(objects), found.scores, "amax"
    )
    sure = np.flatnonzero((found.scores >= DOUBTFUL * best[objects]).numpy())
    whole = _holds_all(objects[sure], extents[sure], windows[owners[sure]]) | ~cut[sure]
    merged = _one_of_each(found[torch.from_numpy(sure)], objects[sure], whole)
    merged = replace(merged, scores=best[: len(merged)])

    # A model may find two scraps of one object at a seam. Only one could join it, and the other is spare.
    scraps, wholes = np.concatenate([pairs, pairs[:, ::-1]]).T
    alone = np.bincount(objects)[objects[scraps]] == 1
    spare = alone & cut[scraps] & ~cut[wholes] & _within(extents[scraps], windows[owners[wholes]])
    merged = merged[torch.from_numpy(np.delete(np.arange(len(merged)), objects[scraps[spare]]))]
    return merged[merged.scores.argsort(descending=True, stable=True)].to(device)


def _touch(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether horizontal boxes [..., 4] share any area."""
    apart = (a[..., :2] >= b[..., 2:]) | (b[..., :2] >= a[..., 2:])
    return ~(apart[..., 0] | apart[..., 1])


def _within(extents: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return ((extents - windows) * OUTWARD <= 0.5).all(1)


def _touching_pairs(extents: np.ndarray, labels: np.ndarray, owners: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """[P, 2]: detections of one class, from two overlapping tiles, whose extents touch."""
    members = np.split(np.arange(len(owners)), np.searchsorted(owners, np.arange(1, len(windows))))
    pairs = [np.zeros((0, 2), np.int64)]
    for tile in np.unique(owners):
        for other in np.flatnonzero(_touch(windows[:tile], windows[tile])):
            a = members[other][_touch(extents[members[other]], windows[tile])]
            b = members[tile][_touch(extents[members[tile]], windows[other])]
            rows, columns = np.nonzero((labels[a, None] == labels[b]) & _touch(extents[a, None], extents[b]))
            pairs.append(np.column_stack([a[rows], b[columns]]))
    return np.concatenate(pairs)


def _reaches_a_seam(extents: np.ndarray, windows: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """[K]: whether a detection ends, within a model's error, where its tile cuts the image."""
    gaps = (windows - extents) * OUTWARD
    error = 2 + 0.05 * np.tile(extents[:, 2:] - extents[:, :2], 2)
    return ((gaps < error) & (windows != [0, 0, *image_size])).any(1)


def _group(
    pairs: np.ndarray, costs: np.ndarray, owners: np.ndarray, misfit_of: Callable[[list[int]], float]
) -> np.ndarray:
    """[K]: the object that each detection shows, numbered from 0, after joining `pairs`, cheapest first.

    An object takes one detection from a tile at most: what the model's NMS kept apart stays apart.
    """
    objects = list(range(len(owners)))
    views = [{tile: index} for index, tile in enumerate(owners.tolist())]
    queue = sorted(zip(costs.tolist(), *pairs.T.tolist(), strict=True))
    while queue:
        cost, first, second = heapq.heappop(queue)
        a, b = objects[first], objects[second]
        if not views[a].keys().isdisjoint(views[b]):
            continue
        # A pair that looks right on its own waits if the pieces already joined to it disagree.
        together = [*views[a].values(), *views[b].values()]
        doubt = misfit_of(together) if len(together) > 2 else 0
        if doubt <= cost:
            views[a] |= views[b]
            for index in views[b].values():
                objects[index] = a
        else:
            heapq.heappush(queue, (doubt, first, second))
    return np.unique(objects, return_inverse=True)[1]


def _holds_all(objects: np.ndarray, extents: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """[K]: whether a detection's tile holds every view of its object."""
    reach = np.full_like(extents, -np.inf)
    np.maximum.at(reach, objects, extents * OUTWARD)
    return _within(reach[objects] * OUTWARD, windows)


def _one_of_each(found: Detections, objects: np.ndarray, whole: np.ndarray) -> Detections:
    """Each object's best whole view, or without one its best piece, with the box and the fields of all the pieces."""
    order = np.lexsort((-found.scores.detach().double().numpy(), ~whole, objects))
    _, starts, counts = np.unique(objects[order], return_index=True, return_counts=True)
    best = found[torch.from_numpy(order[starts])]
    box_type, boxes, in_pieces = found.box_type, best.boxes.clone(), ~whole[order[starts]] & (counts > 1)
    for count in np.unique(counts[in_pieces]):
        rows = np.flatnonzero(in_pieces & (counts == count))
        pieces = found.boxes[order[starts[rows, None] + np.arange(count)]].double()
        boxes[rows] = box_type.from_corners(box_type.corners(pieces).flatten(1, 2)).to(boxes.dtype)
    views = [order[start : start + n] for start, n in zip(starts, np.where(in_pieces, counts, 1), strict=True)]
    return replace(best, boxes=boxes, fields=found.fields.merged(views))
