"""Predictions in the forms that leave the toolbox: our JSON lines, COCO results and DOTA submissions."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats.parsing import file_errors
from toolbox.errors import InputError, first_few
from toolbox.ops import canonical_rbox
from toolbox.structures import ROTATED, Detections

FORMAT_VERSION = 1


def prediction_record(
    image: str, size: tuple[int, int], detections: Detections, classes: Sequence[str]
) -> dict[str, Any]:
    """One line of `tbx predict --json`, for an image of `size` (width, height)."""
    record = {"format_version": FORMAT_VERSION, "image": str(image), "width": int(size[0]), "height": int(size[1])}
    record["detections"] = _rows(detections, classes)
    if detections.branches:
        record["branches"] = {name: _rows(branch, classes) for name, branch in detections.branches.items()}
    return record


def _rows(detections: Detections, classes: Sequence[str]) -> list[dict[str, Any]]:
    boxes = detections.boxes.detach().cpu().double()
    columns = {
        "label": [classes[label] for label in detections.labels.tolist()],
        "score": [round(score, 6) for score in detections.scores.tolist()],
    }
    if detections.box_type is ROTATED:
        boxes = canonical_rbox(boxes)
        # Six decimals round pi / 2 down, so the angle stays in range. Three, four or five would not.
        columns["rbox"] = np.hstack([boxes[:, :4].numpy().round(3), boxes[:, 4:].numpy().round(6)]).tolist()
        columns["polygon"] = ROTATED.corners(boxes).flatten(1).numpy().round(3).tolist()
    else:
        columns["box"] = boxes.numpy().round(3).tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write_coco_results(path: str | Path, truth: Annotations, predictions: Sequence[Detections]) -> None:
    """With the source's own ids."""
    images, categories = zip(truth.image_ids.tolist(), predictions, strict=True), truth.category_ids
    _write(Path(path), [json.dumps([row for id_, found in images for row in coco_rows(id_, found, categories)])])


def coco_rows(image_id: int | str, found: Detections, category_ids: Sequence[int]) -> list[dict[str, Any]]:
    """Unrounded. A rotated box is `rbox`, and `bbox` then encloses it."""
    rows, boxes = [], found.boxes.double()
    columns = found.box_type.enclosing(boxes).tolist(), boxes.tolist(), found.scores.tolist(), found.labels.tolist()
    for (x1, y1, x2, y2), box, score, label in zip(*columns, strict=True):
        row = {"image_id": image_id, "category_id": category_ids[label], "bbox": [x1, y1, x2 - x1, y2 - y1]}
        rows.append(row | {"score": score} | ({"rbox": box} if found.box_type is ROTATED else {}))
    return rows


def write_dota_submission(
    folder: str | Path,
    images: Annotations | Sequence[str | Path],
    classes: Sequence[str],
    predictions: Sequence[Detections],
) -> None:
    """A file for every class, with a line `image score coordinates...` for each detection.

    Rotated boxes go to Task1_<class>.txt as four corners, horizontal ones to Task2_<class>.txt as two.
    """
    stems = dota_image_names(images)
    names = [re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name) for name in classes]
    _refuse_repeats("classes", [name.casefold() for name in names])

    lines: list[list[str]] = [[] for _ in classes]
    for stem, found in zip(stems, predictions, strict=True):
        boxes = found.boxes.double()
        points = ROTATED.corners(boxes).flatten(1) if found.box_type is ROTATED else boxes
        for label, score, row in zip(found.labels.tolist(), found.scores.tolist(), points.tolist(), strict=True):
            lines[label].append(f"{stem} {score:.6f} {' '.join(f'{value:.2f}' for value in row)}")
    task = 1 if any(found.box_type is ROTATED for found in predictions) else 2
    for name, rows in zip(names, lines, strict=True):
        _write(Path(folder, f"Task{task}_{name}.txt"), rows)


def dota_image_names(images: Annotations | Sequence[str | Path]) -> list[str]:
    """What a submission calls these images. Ask before predicting, since a name may be refused."""
    stems = [Path(path).stem for path in (images.paths if isinstance(images, Annotations) else images)]
    if spaced := [stem for stem in stems if len(stem.split()) != 1]:
        raise InputError(f"DOTA's format allows no space in an image's name. Rename {first_few(spaced)}.")
    _refuse_repeats("images", stems)
    return stems


def _refuse_repeats(kind: str, names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"In a DOTA submission, several {kind} would be written as {first_few(repeated)}. Rename them."
        )


def _write(path: Path, lines: Iterable[str]) -> None:
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")
