"""The masks and the keypoints of a COCO file."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from toolbox.data.formats.coco_json import Table, floats
from toolbox.errors import InputError, first_few
from toolbox.structures import Fields, Keypoints, Mask, Masks, Skeleton

logger = logging.getLogger(__name__)


def detail_fields(
    details: Table, categories: Table, kinds: np.ndarray, sizes: np.ndarray, corners: np.ndarray
) -> Fields:
    """Those that any object has. `kinds` [M] are positions in `categories`, and `sizes` [M, 2] of their images."""
    values = enumerate(details.column("segmentation"))
    masks = Masks(
        [_in_pixels(value, details.place(at, "segmentation"), sizes[at], corners[at]) for at, value in values]
    )
    fields = Fields({"mask": masks} if masks.labelled.any() else {})
    points = _keypoints(details, categories, kinds) if any(details.column("keypoints")) else None
    if points is not None and (points.values[..., 2] > 0).any():
        fields["keypoints"] = points
    return fields


def mask_from(value: Any, place: str) -> Mask | None:
    try:
        return Mask.from_coco(value)
    except ValueError as error:
        raise InputError(f"{place}: {error}. Export it again.") from None


def points_from(value: Any, place: str, count: int = 0) -> np.ndarray | None:
    """[K, 3]. Where the `count` is known, it may also be x and y alone."""
    if not value:
        return None
    flat = (
        [part for each in value for part in (each if isinstance(each, list) else [each])]
        if isinstance(value, list)
        else []
    )
    numbers = floats(flat, (len(flat),))
    if numbers is not None and len(numbers) == 2 * count > 0:
        places = numbers.reshape(-1, 2)
        return np.column_stack([places, 2 * (places > 0).any(1)])
    if numbers is None or not flat or len(numbers) % 3 or len(numbers) != (3 * count or len(numbers)):
        wanted = f"each of the {count} points of its category" if count else "each point"
        raise InputError(f"{place}: expected x, y and a flag for {wanted}, but found {value!r:.60}. Correct it.")
    return numbers.reshape(-1, 3)


def mask_scale(value: Any, highest: float, size: np.ndarray) -> np.ndarray:
    """To the image's pixels, from those of a mask with a size of its own, or from a polygon in fractions."""
    if not (size > 0).all():
        return np.ones(2)
    if isinstance(value, dict):
        return size / np.array(value["size"][::-1], float)
    return size if highest <= 1 else np.ones(2)


def _in_pixels(value: Any, place: str, size: np.ndarray, corners: np.ndarray) -> Mask | None:
    """The stated `size` may be out of date, so a mask that lies on its box as it is stays there."""
    stand_in = value in ([None], [0], [[None]]) or (isinstance(value, dict) and value.get("counts") in ([], ""))
    if stand_in or (mask := mask_from(value, place)) is None:
        return None
    end = mask.corners.max(0)
    scale = mask_scale(value, end.max(), size)
    if (scale == 1).all() or np.abs(end - corners.max(0)).sum() < np.abs(end * scale - corners.max(0)).sum():
        return mask
    return mask.moved(np.diag([*scale, 1]), None)


def _keypoints(details: Table, categories: Table, kinds: np.ndarray) -> Keypoints:
    """All the categories decide their form, so that it is the same in each split."""
    named = {at: len(row.keypoints) for at, row in enumerate(categories.rows) if isinstance(row.keypoints, list)}
    values = enumerate(details.column("keypoints"))
    rows = [points_from(value, details.place(at, "keypoints"), named.get(kinds[at], 0)) for at, value in values]
    points = Keypoints.from_json([*rows, np.zeros((max(named.values(), default=0), 3))])[:-1]
    used = [at for at, count in named.items() if count] or [kinds[points.labelled.argmax()]]
    count = points.values.shape[1]
    skeletons = [_skeleton(categories, at, named.get(at) or count) for at in used]
    if len({tuple(each.names) for each in skeletons}) == 1 and len(skeletons[0].names) == count:
        return Keypoints(points.values, skeletons[0])
    logger.warning(
        "%s: %s have different keypoints, so all go by their positions, without names, edges or sigmas.",
        *(categories.name, first_few(repr(categories.rows[at].name) for at in used)),
    )
    return points


def _skeleton(categories: Table, index: int, count: int) -> Skeleton:
    row = categories.rows[index]
    try:
        names = tuple(map(str, row.keypoints)) if isinstance(row.keypoints, list) else ()
        skeleton = Skeleton(names) if len(set(names)) == count else Skeleton.numbered(count)
        sigmas = tuple(map(float, row.sigmas or row.keypoint_sigmas or ()))
        edges = np.array(row.skeleton or [], int).reshape(-1, 2)
        skeleton = replace(skeleton, flip_idx=tuple(map(int, row.flip_idx or ())), sigmas=sigmas)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{categories.name}[{index}]: {error}. Correct its skeleton, flip_idx or sigmas.") from None
    return skeleton.with_edges((edges - (edges.min(initial=1) > 0)).tolist())  # COCO counts from 1, and some from 0


def category_keys(skeleton: Skeleton) -> dict[str, Any]:
    edges = [[a + 1, b + 1] for a, b in skeleton.edges]
    stated = {key: list(values) for key in ("flip_idx", "sigmas") if (values := getattr(skeleton, key))}
    return {"keypoints": list(skeleton.names), "skeleton": edges, **stated}
