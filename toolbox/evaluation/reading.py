"""Reads a file of predictions: COCO results, or the JSON lines of `tbx predict --json`."""

import json
import logging
import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toolbox.data.annotations import Annotations
from toolbox.data.formats.parsing import number, read_text
from toolbox.errors import InputError, did_you_mean, first_few
from toolbox.evaluation.image_index import Closeness, ImageIndex
from toolbox.evaluation.plain_results import read_plain_results
from toolbox.evaluation.writing import FORMAT_VERSION
from toolbox.structures import Detections

logger = logging.getLogger(__name__)

EXPECTED = "Give a COCO results file or the output of `tbx predict --json`."
LAYOUTS = {"bbox": "x, y, width, height", "box": "x1, y1, x2, y2", "rbox": "cx, cy, width, height, angle"}
Row = list[float]
"""Image, label, score, then the box."""


@dataclass(slots=True)
class Entry:
    """A value that should be a JSON object, and its place in the file."""

    place: str
    fields: Any

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    def get(self, key: str, *kinds: type, wanted: str) -> Any:
        if not isinstance(self.fields, dict) or key not in self.fields:
            raise self.error(f"{reprlib.repr(self.fields)} has no {key!r}. {EXPECTED}")
        if type(self.fields[key]) not in kinds:
            raise self.error(f"{key!r} must be {wanted}, not {reprlib.repr(self.fields[key])}.")
        return self.fields[key]

    def number(self, key: str) -> float:
        return number(self.get(key, float, int, str, wanted="a number"), f"{self.place}, {key!r}")

    def score_and_box(self, horizontal_key: str) -> list[float]:
        score = self.number("score")
        key, length = ("rbox", 5) if self.fields.get("rbox") is not None else (horizontal_key, 4)
        place = f"{self.place}, {key!r}"
        box = [number(value, place) for value in self.get(key, list, wanted="a list of numbers")]
        if len(box) != length:
            raise self.error(f"{key!r} must be {length} numbers ({LAYOUTS[key]}), not {len(box)}.")
        if min((box[2] - box[0], box[3] - box[1]) if key == "box" else box[2:4]) < 0:
            raise self.error(f"{key!r} {box} has a negative size. Write it as {LAYOUTS[key]}.")
        return [score, *box[:2], box[0] + box[2], box[1] + box[3]] if key == "bbox" else [score, *box]


def read_predictions(path: str | Path, truth: Annotations) -> list[Detections]:
    """The detections for each image of `truth`, in float64. An image that the file leaves out has none."""
    rows = read_plain_results(Path(path), truth)
    table = torch.from_numpy(_checked_table(path, truth) if rows is None else rows)
    images = table[:, 0].long()
    order, counts = images.argsort(stable=True), images.bincount(minlength=len(truth)).tolist()
    columns = (column[order].split(counts) for column in (table[:, 3:], table[:, 2], table[:, 1].long()))
    return [Detections(*fields) for fields in zip(*columns, strict=True)]


def _checked_table(path: str | Path, truth: Annotations) -> np.ndarray:
    """Takes each value on its own, so that it can say which is at fault."""
    entries = list(_entries(path))
    ours = entries and isinstance(entries[0].fields, dict) and "image_id" not in entries[0].fields
    rows = list(_record_rows(path, entries, truth) if ours else _coco_rows(entries, truth))
    if len({len(row) for row in rows}) > 1:
        raise InputError(f"{path}: some detections have an 'rbox' and some have none. Keep one type in a file.")
    return np.array(rows, np.float64) if rows else np.zeros((0, 7))


def _entries(path: str | Path) -> Iterator[Entry]:
    """Each JSON value in the file, with lists opened up."""
    text = read_text(Path(path))
    if not text.strip():
        raise InputError(f"{path} is empty. {EXPECTED} To score no detections, write [] in it.")
    decoder, visible = json.JSONDecoder(), re.compile(r"\S")
    line, start, end = 1, 0, 0
    while found := visible.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"{path}, line {error.lineno}, column {error.colno}"
            raise InputError(f"{place}: not valid JSON ({error.msg}). {EXPECTED}") from error
        if isinstance(value, list):
            yield from (Entry(f"{path}, item {index}", item) for index, item in enumerate(value, 1))
        else:
            yield Entry(f"{path}, line {line}", value)


def _coco_rows(entries: list[Entry], truth: Annotations) -> Iterator[Row]:
    """An unknown id is an error, because the ids that do exist may then mean something else as well."""
    images = {str(key): index for index, key in enumerate(truth.image_ids.tolist())}
    labels = {str(key): index for index, key in enumerate(truth.category_ids)}

    def index_of(entry: Entry, key: str, known: dict[str, int], advice: str) -> int:
        value = entry.get(key, int, str, float, wanted="a number or text")
        index = known.get(str(int(value) if isinstance(value, float) and value.is_integer() else value))
        if index is None:
            where = f"split {truth.split!r} of {truth.source}"
            raise entry.error(f"{key} {value!r} is not in {where}, which has {first_few(known)}. {advice}")
        return index

    for entry in entries:
        image = index_of(entry, "image_id", images, "Is --split right?")
        label = index_of(entry, "category_id", labels, "Write the dataset's own category ids.")
        yield [image, label, *entry.score_and_box("bbox")]


def _record_rows(path: str | Path, entries: list[Entry], truth: Annotations) -> Iterator[Row]:
    labels = {unicodedata.normalize("NFC", name.strip()): label for label, name in enumerate(truth.classes)}
    unknown: Counter[str] = Counter()
    total = 0
    for image, record in _records_by_image(path, entries, truth).items():
        for index, fields in enumerate(record.get("detections", list, wanted="a list"), 1):
            entry = Entry(f"{record.place}, detection {index}", fields)
            name = unicodedata.normalize("NFC", entry.get("label", str, wanted="a class name").strip())
            total += 1
            if name in labels:
                yield [image, labels[name], *entry.score_and_box("box")]
            else:
                unknown[name] += 1
    if unknown:
        message = (
            f"{path}: {unknown.total()} of {total} detections have a class that {truth.source} lacks: "
            f"{first_few(map(repr, unknown))}.{did_you_mean(next(iter(unknown)), labels)}"
        )
        if unknown.total() == total:
            raise InputError(f"{message} Its classes are {first_few(map(repr, labels))}.")
        logger.warning("%s They are left out.", message)


def _records_by_image(path: str | Path, entries: list[Entry], truth: Annotations) -> dict[int, Entry]:
    """Where several lines resemble one image, as train/1.jpg and val/1.jpg do, the closest has it."""
    index = ImageIndex(truth.paths)
    claims: dict[int, dict[Closeness, list[Entry]]] = {}
    for entry in entries:
        if isinstance(entry.fields, dict) and entry.fields.get("format_version") is not None:
            version = entry.number("format_version")
            if version > FORMAT_VERSION:
                raise entry.error(f"format_version {version:g} is newer than {FORMAT_VERSION}. Upgrade det-toolbox.")
        name = entry.get("image", str, wanted="a path")
        images, closeness = index.closest(name)
        if len(images) > 1:
            choices = first_few(truth.paths[images])
            raise entry.error(f"{name!r} could be any of {choices}. Give more of its path.")
        if images:
            claims.setdefault(images[0], {}).setdefault(closeness, []).append(entry)

    records = {}
    for image, rivals in claims.items():
        records[image], *others = rivals[max(rivals)]
        if others:
            raise others[0].error(f"{truth.paths[image]} has predictions in {records[image].place} too. Keep one.")

    where = f"split {truth.split!r} of {truth.source}"
    used = {id(entry) for entry in records.values()}
    strangers = [entry.fields["image"] for entry in entries if id(entry) not in used]
    if not records:
        raise InputError(f"{path}: none of its images ({first_few(strangers)}) is in {where}. Is --split right?")
    missing = [name for image, name in enumerate(truth.paths) if image not in records]
    resized = [
        entry.fields["image"]
        for image, entry in records.items()
        if all(size := truth.sizes[image].tolist())
        and [entry.fields.get("width"), entry.fields.get("height")] not in (size, [None, None])
    ]
    for names, problem in (
        (strangers, f"are not in {where} and are left out"),
        (missing, f"of {where} have no line and count as having no detections"),
        (resized, "have another size in the labels, so their boxes may not line up"),
    ):
        if names:
            logger.warning("%s: %d image(s) %s: %s.", path, len(names), problem, first_few(names, 3))
    return records
