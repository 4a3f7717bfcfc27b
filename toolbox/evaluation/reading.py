"""Reads a file of predictions: COCO results, or the JSON lines of `tbx predict --json`."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats.coco_details import mask_from, points_from
from toolbox.data.formats.json_files import fields_of, json_content, parse_json, place_in, with_fields
from toolbox.data.formats.layers import is_layer_file
from toolbox.errors import InputError, first_few
from toolbox.evaluation.found import Found
from toolbox.evaluation.image_index import Closeness, ImageIndex
from toolbox.evaluation.maps import read_map
from toolbox.evaluation.numbering import ABSENT, AllClasses, images_of, labels_of, split_of
from toolbox.evaluation.plain_results import Number
from toolbox.evaluation.rows import Key, Rows, coded
from toolbox.evaluation.writing import FORMAT_VERSION
from toolbox.structures import Fields, Keypoints, Mask, Masks, Skeleton

logger = logging.getLogger(__name__)

EXPECTED = "Give a COCO results file or the output of `tbx predict --json`."
LAYOUTS = {"bbox": "x, y, width, height", "box": "x1, y1, x2, y2", "rbox": "cx, cy, width, height, angle"}
CUT_ABOVE = 0.1
"""Detectors are scored down to 0.05 or less, so a list with no score below this was cut."""

Place = Callable[[int], str]
"""Where each entry of a list stands in the file."""
Shown = TypeVar("Shown")


class _Object(msgspec.Struct, gc=False, kw_only=True):
    """What both forms say of a detection."""

    score: Number
    rbox: tuple[Number, Number, Number, Number, Number] | None = None
    keypoints: Any = None


class _Result(_Object):
    bbox: tuple[Number, Number, Number, Number] | None = None
    image_id: int | float | str | None = None
    file_name: int | str | None = None
    category_id: int | float | str | None = None
    category_name: int | str | None = None
    segmentation: Any = None


class _Detection(_Object):
    label: str
    box: tuple[Number, Number, Number, Number] | None = None
    mask: Any = None
    outline: list[Any] | None = None


class _Record(msgspec.Struct, Generic[Shown]):
    image: str
    detections: list[Shown]
    format_version: Number = FORMAT_VERSION
    width: Number | None = None
    height: Number | None = None
    score_thr: Number | None = None
    scoring_thr: Number | None = None
    scoring_cap: Number | None = None
    keypoint_names: tuple[str, ...] = ()

    @property
    def thresholds(self) -> tuple[float, float] | None:
        return None if self.score_thr is None or self.scoring_thr is None else (self.score_thr, self.scoring_thr)


@dataclass(frozen=True)
class PredictionFile:
    found: Found  # in float64
    score_thr: float | None  # where the file says that it was cut, if that is above `scoring_thr`
    scoring_thr: float | None  # the threshold at which its model is scored
    lowest_score: float | None  # if the file names no threshold, and evidently lacks the low scores
    images_without_line: int


def read_prediction_file(
    path: str | Path, truth: Annotations, all_classes: AllClasses = lambda: None, plain: Rows | None = None
) -> PredictionFile:
    """An image that the file leaves out has no detections. `plain` is what `plain_results` has made of the file."""
    path, records = Path(path), {}
    if is_map(path):
        found = Found.of(read_map(path, truth))
        least = float(found.scores.min(initial=1))
        return PredictionFile(found, None, None, least if CUT_ABOVE < least < 1 else None, 0)
    entries, place = ([], str) if plain else _entries(path)
    if plain:
        rows, image_of = plain, images_of(path, plain, truth)
    elif entries and isinstance(entries[0], _Record):
        chosen = _records_by_image(path, entries, place, truth)
        records = {image: entries[at] for image, at in chosen.items()}
        rows = _record_rows([(image, entries[at], place(at)) for image, at in chosen.items()], truth, path)
        image_of = np.array([int(key.id or 0) for key in rows.image_keys], np.int64)
    else:
        keys = *_keys(entries, "image_id", "file_name", place), *_keys(entries, "category_id", "category_name", place)
        fields = _fields(entries, path, place)
        _add_boxes(entries, fields)
        rows = Rows(*keys, *_scores_and_boxes(entries, "bbox", place), fields)
        image_of = images_of(path, rows, truth)
    images, labels = image_of[rows.images], labels_of(path, rows, truth, image_of, all_classes)[rows.classes]

    found = Found(images, rows.boxes, rows.scores, labels, _in_order_of(truth, rows.fields, records.values(), path))
    found = found.take(np.flatnonzero(labels != ABSENT)) if ABSENT in labels else found
    # A prediction keeps every box, where `tbx test` scores the best ones.
    if stated_caps := {image: each.scoring_cap for image, each in records.items() if each.scoring_cap is not None}:
        caps = np.full(len(truth), np.inf)
        caps[list(stated_caps)] = np.trunc(list(stated_caps.values())).clip(truth.counts.max())
        found = found.best_in_each(caps)
    stated = [record.thresholds for record in records.values()]
    cut_at, scored_at = max((pair for pair in stated if pair and pair[0] > pair[1]), default=(None, None))
    lowest = float(rows.scores.min(initial=1))
    evident = CUT_ABOVE < lowest < 1 and not (stated and all(stated))
    missing = len(truth) - len(records) if records else 0
    return PredictionFile(found, cut_at, scored_at, lowest if evident else None, missing)


def _in_order_of(truth: Annotations, fields: Fields, records: Iterable[_Record], path: Path) -> Fields:
    """With their keypoints as the labels have them: by name, if both sides give names."""
    if "keypoints" not in fields or "keypoints" not in truth.fields:
        return fields
    points, labelled, names = fields["keypoints"], truth.fields["keypoints"], {each.keypoint_names for each in records}
    if not any(names):
        if truth.format not in ("coco", "yolo"):  # whose points have no order of their own
            logger.info("%s: its keypoints are taken to be %s.", path, ", ".join(map(repr, labelled.skeleton.names)))
        return fields
    try:
        if len(names) > 1 or len(own := names.pop()) != points.values.shape[1]:
            raise ValueError("its `keypoint_names` are not those of all its keypoints")
        return Fields(fields | {"keypoints": Keypoints(points.values, Skeleton(own)).arranged(labelled.about())})
    except ValueError as error:
        problem = str(error).replace("the model's", "the labels'")
        raise InputError(
            f"{path}: {problem}. Score one model's predictions, against labels of the same points."
        ) from None


def is_map(path: Path) -> bool:
    return any(map(is_layer_file, path.iterdir() if path.is_dir() else [path]))


def has_details(path: str | Path) -> bool:
    """Whether any detection has a mask or keypoints, so that those of the labels are needed."""
    if is_map(Path(path)):
        return True
    data = json_content(Path(path))
    return any(data.find(key) >= 0 for key in (b'"segmentation"', b'"mask"', b'"outline"', b'"keypoints"'))


def _fields(objects: Sequence[Any], path: Path, place: Place) -> Fields:
    fields = fields_of(objects, path)
    keys = ("mask", "outline") if objects and isinstance(objects[0], _Detection) else ("segmentation",)
    if any(any(map(attrgetter(key), objects)) for key in keys):
        fields["mask"] = Masks([_mask(each, keys[0], place(at)) for at, each in enumerate(objects)])
    if any(map(attrgetter("keypoints"), objects)):
        points = [points_from(each.keypoints, f"{place(at)}, keypoints") for at, each in enumerate(objects)]
        fields["keypoints"] = Keypoints.from_json(points)
    return fields


def _mask(row: Any, key: str, place: str) -> Mask | None:
    if getattr(row, "outline", None) is None:
        return mask_from(getattr(row, key), f"{place}, {key}")
    try:
        return Mask.from_outline(row.outline)
    except ValueError as error:
        raise InputError(f"{place}, outline: {error}. {EXPECTED}") from None


def _add_boxes(results: Sequence[_Result], fields: Fields) -> None:
    """COCO's results may have a mask or keypoints in place of a box."""
    for at, result in enumerate(results if fields else ()):
        if result.bbox is None and (result.segmentation or result.keypoints):
            mask = fields["mask"].values[at] if result.segmentation else None
            points = mask.corners if mask else np.zeros((1, 2))
            points = fields["keypoints"].values[at, :, :2].numpy() if result.keypoints and not mask else points
            result.bbox = (*points.min(0).tolist(), *np.ptp(points, axis=0).tolist())


def _entries(path: Path) -> tuple[list[Any], Place]:
    """Each JSON value in the file, with lists opened up."""
    data = json_content(path)
    ours = re.search(rb'"(?:(detections)|image_id|category_id|bbox)"\s*:', data)
    label = with_fields(_Detection)
    shown = msgspec.defstruct("_Shown", [("other_labels", list[label] | None, None)], bases=(label,), kw_only=True)  # type: ignore[valid-type]
    kind: Any = _Record[shown] if ours and ours[1] else with_fields(_Result)  # type: ignore[valid-type]
    values = parse_json(data, list[kind] | kind, path, EXPECTED, lines=True)
    if not values:
        raise InputError(f"{path} is empty. {EXPECTED} To score no detections, write [] in it.")
    groups = [value if isinstance(value, list) else [value] for value in values]
    starts = np.cumsum([0, *map(len, groups)])

    def place(index: int) -> str:
        at = int(starts.searchsorted(index, "right")) - 1
        return place_in(path, f"[{at}][{index - starts[at]}]" if groups[at] is values[at] else f"[{at}]", True)

    return list(chain.from_iterable(groups)), place


def _keys(results: Sequence[_Result], id_key: str, name_key: str, place: Place) -> tuple[list[Key], np.ndarray]:
    """The distinct images or classes, and which of them each result has."""
    pairs, codes = coded(map(attrgetter(id_key, name_key), results))
    keys, merged = coded(Key(_text(id_), _text(name)) for id_, name in pairs)
    if (None, None) in keys:
        first = int(np.argmax(merged[codes] == keys.index((None, None))))
        raise InputError(f"{place(first)}: has no {id_key!r}. {EXPECTED}")
    return keys, merged[codes]


def _text(value: float | str | None) -> str | None:
    """7, 7.0 and "7" are one id."""
    whole = isinstance(value, float) and value.is_integer()
    return None if value is None or value == "" else str(int(value) if whole else value)


def _scores_and_boxes(objects: Sequence[_Object], upright_key: str, place: Place) -> tuple[np.ndarray, np.ndarray]:
    """As `Rows` has them."""
    key, length = ("rbox", 5) if any(map(attrgetter("rbox"), objects)) else (upright_key, 4)
    column = list(map(attrgetter(key), objects))
    if None in column:
        fault = "some detections have an 'rbox' and this has none. Keep one type in a file."
        raise InputError(f"{place(column.index(None))}: {fault if key == 'rbox' else f'has no {key!r}. {EXPECTED}'}")
    boxes = np.fromiter(chain.from_iterable(column), float).reshape(-1, length)
    sizes = boxes[:, 2:] - boxes[:, :2] if key == "box" else boxes[:, 2:4]
    for at in np.flatnonzero((sizes < 0).any(1)).tolist():
        raise InputError(f"{place(at)}: {key!r} {list(column[at])} has a negative size. Write it as {LAYOUTS[key]}.")
    if key == "bbox":
        boxes[:, 2:] += boxes[:, :2]
    return np.fromiter(map(attrgetter("score"), objects), float), boxes


def _record_rows(records: Sequence[tuple[int, _Record, str]], truth: Annotations, path: Path) -> Rows:
    """From each image's index in `truth`, which becomes its id, its record and that one's place."""
    found = [
        (own, index, each)
        for own, (_, record, _) in enumerate(records)
        for index, shown in enumerate(record.detections)
        for each in (shown, *(shown.other_labels or ()))
    ]
    owners, indices, objects = list(zip(*found, strict=True)) or ((), (), ())

    def where(at: int) -> str:
        return f"{records[owners[at]][2]}, detections[{indices[at]}]"

    scores, boxes = _scores_and_boxes(objects, "box", where)
    scales = [_scales(record, truth.sizes[image].tolist(), place) for image, record, place in records]
    factors = [(x, y, x, y) if boxes.shape[1] == 4 else (x, y, *[math.sqrt(x * y)] * 2, 1) for x, y in scales]
    images = coded(Key(str(records[own][0]), None) for own in owners)
    classes = coded(Key(None, each.label) for each in objects)
    fields, starts = _fields(objects, path, where), np.searchsorted(owners, np.arange(len(records) + 1))
    scaled = [
        fields.take(slice(*starts[own : own + 2])).transformed(np.diag([*scales[own], 1]), truth.sizes[image].tolist())
        for own, (image, _, _) in enumerate(records)
    ]
    return Rows(*images, *classes, scores, boxes * np.array(factors)[list(owners)], Fields.cat(scaled))


def _scales(record: _Record, size: list[int], place: str) -> tuple[float, float]:
    """From the pixels of the image that was predicted on, which may be a resized copy, to those of the labels."""
    width, height = record.width, record.height
    if not all(size) or width is None or height is None:
        return 1, 1
    # Resizing rounds a side of the smaller image by less than a pixel.
    if min(width, height) <= 0 or abs(width * size[1] - height * size[0]) >= max(width, height, *size):
        raise InputError(
            f"{place}: {record.image} was {width:g} x {height:g} for the model, but is {size[0]} x {size[1]} for the"
            " labels, so it was cropped, padded, stretched or turned. Predict on the dataset's own images."
        )
    return size[0] / width, size[1] / height


def _records_by_image(path: Path, entries: list[_Record], place: Place, truth: Annotations) -> dict[int, int]:
    """Indices into `entries`. Where several resemble one image, as train/1.jpg and val/1.jpg do, the closest has it."""
    index = ImageIndex(truth.paths)
    claims: dict[int, dict[Closeness, list[int]]] = {}
    for at, entry in enumerate(entries):
        if (version := entry.format_version) > FORMAT_VERSION:
            raise InputError(
                f"{place(at)}: format_version {version:g} is newer than {FORMAT_VERSION}. Upgrade det-toolbox."
            )
        images, closeness = index.closest(entry.image)
        if len(images) > 1:
            choices = first_few(truth.paths[images])
            raise InputError(f"{place(at)}: {entry.image!r} could be any of {choices}. Give more of its path.")
        if images:
            claims.setdefault(images[0], {}).setdefault(closeness, []).append(at)

    records = {}
    for image, rivals in claims.items():
        records[image], *twins = rivals[max(rivals)]
        if twins:
            raise InputError(
                f"{place(twins[0])}: {truth.paths[image]} has predictions in {place(records[image])} too. Keep one."
            )

    used = set(records.values())
    strangers = [entry.image for at, entry in enumerate(entries) if at not in used]
    if not records:
        raise InputError(
            f"{path}: none of its images ({first_few(strangers)}) is in {split_of(truth)}. Is --split right?"
        )
    missing = [name for image, name in enumerate(truth.paths) if image not in records]
    # Lines that state their thresholds are those of `tbx predict`, which writes one for an empty image too.
    if missing and (strangers or any(entries[at].thresholds for at in used)):
        others = f", and {len(strangers)} line(s) are for other images ({first_few(strangers, 3)})" if strangers else ""
        raise InputError(
            f"{path}: {len(missing)} of the {len(truth)} images in {split_of(truth)} have no line"
            f" ({first_few(missing, 3)}){others}. Predict on all of the split's images, or choose another with --split."
        )
    if strangers:
        logger.info("%s: %d image(s) are not in %s and are left out.", path, len(strangers), split_of(truth))
    return records
