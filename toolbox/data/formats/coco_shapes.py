"""Where each object of a COCO file is: its `bbox`, as the keys beside that mean it, or else its mask."""

import logging
from collections.abc import Callable
from math import radians
from typing import Any, NamedTuple

import numpy as np

from toolbox.data.formats.coco_details import mask_from, mask_scale
from toolbox.data.formats.coco_json import Table, floats
from toolbox.data.formats.outlines import (
    UPRIGHT_CORNERS,
    corners_around,
    polygon_column,
    rotated_corners,
    turned_corners,
    without_closing_point,
)
from toolbox.data.formats.parsing import number
from toolbox.data.limits import MAX_COORDINATE
from toolbox.errors import InputError

logger = logging.getLogger(__name__)

# The first five are Detectron2's, in the order of their numbers.
_MODES = ("xyxy_abs", "xywh_abs", "xyxy_rel", "xywh_rel", "xywha_abs", "cxcywh_abs", "cxcywh_rel")
_SYNONYMS = {str(position): mode for position, mode in enumerate(_MODES[:5])} | {
    "coco": "xywh",
    "ltwh": "xywh",
    "pascal_voc": "xyxy",
    "ltrb": "xyxy",
    "x1y1x2y2": "xyxy",
    "yolo": "cxcywh_rel",
    "xywha": "xywha_abs",
}
_ANGLES = ("angle", "rotation", "theta", "yaw")
_SAY_SO = 'Say which at the top of the file, as in "bbox_mode":'


class Shapes(NamedTuple):
    corners: np.ndarray  # [M, 4, 2]
    polygons: np.ndarray | None  # as `Annotations` has them
    oriented: bool


def read_shapes(objects: Table, file_mode: Any, sizes: np.ndarray, masks: Callable[[], list[Any]]) -> Shapes:
    """`sizes` [M, 2] is that of each object's image: 0 if it is not stated, NaN if there is no such image."""
    rows, modes = objects.rows, _modes(objects, file_mode)
    boxes, by_mask = _boxes(objects, modes)
    groups = {mode: ~by_mask & (modes == mode) for mode in set(modes.tolist())}
    for mode, chosen in groups.items():
        if chosen.any():
            mode = _completed(mode, boxes[chosen], sizes[chosen], objects.place(int(chosen.argmax()), "bbox"))
            boxes[chosen] = _edges(boxes[chosen], mode)
            if mode.endswith("_rel"):
                boxes[chosen] *= np.tile(_stated(sizes, chosen, objects), 2)
    corners, turned = boxes[:, UPRIGHT_CORNERS], np.zeros(len(rows), bool)

    for index in np.flatnonzero(groups.get("xywha_abs", [])).tolist():
        cx, cy, width, height, degrees = (number(each, objects.place(index, "bbox")) for each in rows[index].bbox)
        corners[index], turned[index] = rotated_corners(cx, cy, width, height, -radians(degrees)), True
    # CVAT writes a rotated box as it was before turning.
    for index, angle in objects.attribute("rotation").items():
        if not by_mask[index] and (degrees := number(angle, objects.place(index, "attributes.rotation")) % 360):
            corners[index], turned[index] = turned_corners(boxes[index].tolist(), degrees), True

    polygons = {}
    for index in np.flatnonzero(by_mask).tolist():
        mask, place = masks()[index], objects.place(index, "segmentation")
        if not (points := outline_points(mask, place)):
            _check_empty(objects, index, modes[index], mask)
            continue
        points = (np.reshape(points, (-1, 2)) * mask_scale(mask, max(points), sizes[index])).ravel().tolist()
        if len(points) == 8 and not is_run_lengths(mask):
            corners[index], turned[index] = points, True
        else:
            corners[index], polygons[index] = corners_around(points), points
    return Shapes(corners.reshape(-1, 4, 2), polygon_column(polygons, len(rows)), bool(turned.any()))


def _modes(objects: Table, file_mode: Any) -> np.ndarray:
    """[M]: one of `_MODES`, or only its first word, or "" where nothing is said."""
    modes = np.full(len(objects.rows), "" if file_mode is None else _mode(file_mode, objects.name), object)
    for key in ("bbox_format", "bbox_mode"):
        values = objects.column(key)
        for index, value in enumerate(values) if values.count(None) < len(values) else ():
            modes[index] = modes[index] if value is None else _mode(value, objects.place(index, key))
    return modes


def _mode(value: Any, place: str) -> str:
    word = str(value).strip().lower().removeprefix("boxmode.").removesuffix(".0")
    word = _SYNONYMS.get(word, word)
    if word not in _MODES and f"{word}_abs" not in _MODES:
        raise InputError(f"{place}: the box mode {value!r:.60} is not one of {', '.join(_MODES).upper()}.")
    return word


def _boxes(objects: Table, modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first four numbers of each `bbox` [M, 4], and [M] where that is of no use, so that the mask must serve."""
    values, five = objects.column("bbox"), modes == "xywha_abs"
    boxes = None if five.any() else floats(values, (len(values), 4))
    if boxes is None or not (np.abs(boxes) <= MAX_COORDINATE).all():
        boxes = np.zeros((len(values), 4))
        for index, value in enumerate(values):
            if len(value or ()) == 4 + five[index]:
                boxes[index] = [number(each, objects.place(index, "bbox")) for each in value[:4]]
    by_mask = ~np.any(boxes, 1)
    for key in _ANGLES:
        if any(objects.column(key)):
            by_mask |= (objects.numbers(key, 0) != 0) & ~five
    return boxes, by_mask


def _check_empty(objects: Table, index: int, mode: str, mask: Any) -> None:
    """An object that has neither a usable box nor a mask is a fault, unless it is plainly empty."""
    row, place = objects.rows[index], objects.place(index, "bbox")
    box = list(row.bbox or ())
    angles = [key for key in _ANGLES if number(getattr(row, key) or 0, objects.place(index, key))]
    if angles or (len(box) == 5 and mode != "xywha_abs"):
        raise InputError(
            f"{place}: expected [x, y, width, height] alone, but found {box!r:.60}"
            f"{f' and {angles[0]!r}' if angles else ''}. Tools differ on the unit and the sense of an angle. For a"
            ' centre, a size and degrees anticlockwise, give five numbers and "bbox_mode": "XYWHA_ABS".'
            " For any other kind, give the four corners as 'segmentation'."
        )
    if len(box) != 4 + (mode == "xywha_abs") and not is_run_lengths(mask):
        form = "[cx, cy, width, height, degrees]" if mode == "xywha_abs" else "[x, y, width, height]"
        raise InputError(f"{place}: expected {form}, but found {box!r:.60}. Export with boxes or with masks.")


def _edges(boxes: np.ndarray, mode: str) -> np.ndarray:
    """[M, 4]: x1, y1, x2, y2."""
    first, second = boxes[:, :2], boxes[:, 2:]
    if mode.startswith("cxcywh"):
        return np.hstack([first - second / 2, first + second / 2])
    return boxes if mode.startswith("xyxy") else np.hstack([first, first + second])


def _completed(mode: str, boxes: np.ndarray, sizes: np.ndarray, place: str) -> str:
    """One of `_MODES`, with what the file does not say taken from the numbers. COCO's own is `xywh_abs`."""
    if mode in _MODES:
        return mode
    fractions = bool((np.abs(boxes) <= 1).all() and (boxes % 1).any())
    if mode:
        return f"{mode}_rel" if fractions else f"{mode}_abs"
    if fractions:
        possible = [each for each in _MODES if each.endswith("_rel") and _inside(_edges(boxes, each), 1).all()]
        if possible != ["xywh_rel"]:
            raise InputError(
                f"{place}: the boxes are fractions of their images, and could start with a corner or a centre."
                f' {_SAY_SO} "XYWH_REL", "CXCYWH_REL" or "XYXY_REL".'
            )
        logger.info("%s: the boxes are fractions of their images, and are scaled to pixels.", place)
        return "xywh_rel"
    # Some boxes pass the edge in any dataset. Many do if the numbers are of another kind, as which all would fit.
    sizes = np.where(sizes > 0, sizes, np.inf)
    beyond = (boxes[:, :2] + 0.75 * boxes[:, 2:] > sizes).any(1)
    if beyond.sum() >= max(3, 0.1 * len(boxes)) and _inside(boxes, sizes).all():
        raise InputError(
            f"{place}: as [x, y, width, height], {beyond.sum()} of {len(boxes)} boxes reach far outside their images,"
            f' and as two corners all fit. {_SAY_SO} "XYXY_ABS" or "XYWH_ABS".'
        )
    return "xywh_abs"


def _inside(edges: np.ndarray, sizes: np.ndarray | float) -> np.ndarray:
    low, high = edges[:, :2], edges[:, 2:]
    return np.all((low >= -0.01 * sizes) & (low < high) & (high <= 1.01 * sizes), 1)


def _stated(sizes: np.ndarray, chosen: np.ndarray, objects: Table) -> np.ndarray:
    if (unsized := chosen & (sizes == 0).any(1)).any():
        raise InputError(
            f"{objects.place(int(unsized.argmax()), 'bbox')}: it is in fractions of an image that has no 'width' and"
            " 'height'. Add them."
        )
    return np.nan_to_num(sizes[chosen])


def is_run_lengths(segmentation: Any) -> bool:
    return isinstance(segmentation, dict) and "counts" in segmentation


def outline_points(segmentation: Any, place: str) -> list[float]:
    """x, y, x, y and so on, of all the parts together. Empty if there is no mask."""
    if is_run_lengths(segmentation):
        mask = mask_from(segmentation, place)
        return mask.corners.ravel().astype(float).tolist() if mask and mask.regions else []
    if not segmentation:
        return []
    if not isinstance(segmentation, list):
        raise InputError(f"{place}: expected polygons or run lengths, but found {segmentation!r:.60}.")
    parts = segmentation if all(isinstance(part, list) for part in segmentation) else [segmentation]
    if any(len(part) % 2 for part in parts):
        raise InputError(f"{place}: a polygon is x, y, x, y and so on, but one has an odd count of numbers.")
    return [each for part in parts for each in without_closing_point([number(value, place) for value in part])]
