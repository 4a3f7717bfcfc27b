"""Predictions in the forms that leave the toolbox: our JSON lines, COCO results and DOTA submissions."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolbox import ops
from toolbox.data.annotations import Annotations
from toolbox.errors import InputError, first_few
from toolbox.storage import Location, Outputs
from toolbox.structures import ROTATED, BoxType, Detections

FORMAT_VERSION = 1


def detection_rows(detections: Detections, classes: Sequence[str]) -> list[dict[str, Any]]:
    """The `detections` of a line of `tbx predict --json`."""
    boxes = detections.boxes.detach().cpu().double()
    columns = {
        "label": [classes[label] for label in detections.labels.tolist()],
        "score": [round(score, 6) for score in detections.scores.tolist()],
    }
    if detections.box_type is ROTATED:
        boxes = ops.canonical_rbox(boxes)
        # Six decimals round pi / 2 down, so the angle stays in range. Three, four or five would not.
        columns["rbox"] = np.hstack([boxes[:, :4].numpy().round(3), boxes[:, 4:].numpy().round(6)]).tolist()
        columns["polygon"] = ROTATED.corners(boxes).flatten(1).numpy().round(3).tolist()
    else:
        columns["box"] = boxes.numpy().round(3).tolist()
    rows = zip(zip(*columns.values(), strict=True), detections.fields.to_json(len(detections)), strict=True)
    return [dict(zip(columns, row, strict=True)) | fields for row, fields in rows]


def coco_results(truth: Annotations, predictions: Sequence[Detections]) -> str:
    """With the source's own ids. Other formats have none, so their rows name the image and the class too."""
    rows, home = [], os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in truth.paths.tolist()])
    for image_id, path, found in zip(truth.image_ids.tolist(), truth.paths.tolist(), predictions, strict=True):
        for row, label in zip(coco_rows(image_id, found, truth.category_ids), found.labels.tolist(), strict=True):
            if truth.format != "coco":
                row |= {
                    "file_name": Path(os.path.relpath(path, home)).as_posix(),
                    "category_name": truth.classes[label],
                }
            rows.append(row)
    return json.dumps(rows) + "\n"


def coco_rows(image_id: int | str, found: Detections, category_ids: Sequence[int]) -> list[dict[str, Any]]:
    """Unrounded. A rotated box is `rbox`, and `bbox` then encloses it."""
    rows, boxes = [], found.boxes.double()
    columns = found.box_type.enclosing(boxes).tolist(), boxes.tolist(), found.scores.tolist(), found.labels.tolist()
    for (x1, y1, x2, y2), box, score, label, fields in zip(
        *columns, found.fields.to_json(len(found), coco=True), strict=True
    ):
        row = {"image_id": image_id, "category_id": category_ids[label], "bbox": [x1, y1, x2 - x1, y2 - y1]}
        rows.append(row | {"score": score} | ({"rbox": box} if found.box_type is ROTATED else {}) | fields)
    return rows


class DotaSubmission:
    """A file for every class, with a line `image score coordinates...` for each detection.

    Rotated boxes go to Task1_<class>.txt as four corners, horizontal ones to Task2_<class>.txt as two.
    Make it before predicting, since a name or the folder may be refused.
    """

    def __init__(
        self, folder: Location, images: Sequence[str], classes: Sequence[str], box_type: BoxType, command: str
    ) -> None:
        self.stems = {image: Path(image).stem for image in images}
        if spaced := [stem for stem in self.stems.values() if len(stem.split()) != 1]:
            raise InputError(f"DOTA's format allows no space in an image's name. Rename {first_few(spaced)}.")
        _refuse_repeats("images", list(self.stems.values()))
        names = [re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name) for name in classes]
        _refuse_repeats("classes", [name.casefold() for name in names])
        self.files = [f"Task{1 if box_type is ROTATED else 2}_{name}.txt" for name in names]
        self.outputs = Outputs(folder, self.files, command, "--dota-submission")

    def write(self, predictions: Mapping[str, Detections]) -> None:
        lines: list[list[str]] = [[] for _ in self.files]
        for image, found in predictions.items():
            boxes = found.boxes.double()
            points = ROTATED.corners(boxes).flatten(1) if found.box_type is ROTATED else boxes
            for label, score, row in zip(found.labels.tolist(), found.scores.tolist(), points.tolist(), strict=True):
                lines[label].append(f"{self.stems[image]} {score:.6f} {' '.join(f'{value:.2f}' for value in row)}\n")
        for name, rows in zip(self.files, lines, strict=True):
            self.outputs.write("".join(rows).encode(errors="replace"), name)


def _refuse_repeats(kind: str, names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"In a DOTA submission, several {kind} would be written as {first_few(repeated)}. Rename them."
        )
