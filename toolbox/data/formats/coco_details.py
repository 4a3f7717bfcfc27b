"""The masks and the keypoints of a COCO file."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from toolbox.data.formats.coco_json import Table, floats
from toolbox.errors import InputError, first_few
from toolbox.structures import Fields, Keypoints, Mask, Masks, Skeleton

logger = logging.getLogger(__name__)


def detail_fields(details: Table, categories: Table, kinds: np.ndarray, sizes: np.ndarray) -> Fields:
    """Those that any object has. `kinds` [M] are positions in `categories`, and `sizes` [M, 2] of their images."""
    values = enumerate(details.column("segmentation"))
    masks = Masks([_in_pixels(value, details.place(at, "segmentation"), sizes[at]) for at, value in values])
    fields = Fields({"mask": masks} if masks.labelled.any() else {})
    if (
        any(details.column("keypoints"))
        and ((points := _keypoints(details, categories, kinds)).values[..., 2] > 0).any()
    ):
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


def _in_pixels(value: Any, place: str, size: np.ndarray) -> Mask | None:
    if (mask := mask_from(value, place)) is None:
        return None
    scale = mask_scale(value, mask.corners.max(), size)
    return mask if (scale == 1).all() else mask.moved(np.diag([*scale, 1]), None)


def _keypoints(details: Table, categories: Table, kinds: np.ndarray) -> Keypoints:
    values = details.column("keypoints")
    used = sorted({kind for kind, value in zip(kinds.tolist(), values, strict=True) if value})
    counts = {kind: len(names) if isinstance(names := categories.rows[kind].keypoints, list) else 0 for kind in used}
    points = Keypoints.from_json(
        [
            points_from(value, details.place(at, "keypoints"), counts.get(kinds[at], 0))
            for at, value in enumerate(values)
        ]
    )
    skeletons = [_skeleton(categories, kind, counts[kind] or points.values.shape[1]) for kind in used]
    if len({tuple(each.names) for each in skeletons}) == 1:
        return Keypoints(points.values, skeletons[0])
    logger.warning(
        "%s: %s have different keypoints, so all go by their positions, without names, edges or sigmas.",
        *(categories.name, first_few(repr(categories.rows[kind].name) for kind in used)),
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
