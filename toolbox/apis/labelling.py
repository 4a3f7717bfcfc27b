"""`tbx label`."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toolbox import storage
from toolbox.data.annotations import Annotations
from toolbox.data.formats.parsing import string_array, write_text
from toolbox.data.splits.holding_out import a_tenth
from toolbox.data.writers.conversion import TARGETS, write_splits
from toolbox.data.writers.destination import check_destination, filling
from toolbox.errors import InputError
from toolbox.inference.predictor import Predictor
from toolbox.inference.sources import find_inputs, is_video
from toolbox.logs import with_progress
from toolbox.structures import ROTATED, Detections, Fields

logger = logging.getLogger(__name__)

ORDER = "README.txt"
SEEN_FROM = 0.5  # a keypoint's score


def label_images(
    predictor: Predictor,
    inputs: Sequence[str],
    out: storage.Location,
    to: str,
    score_thr: float | None,
    limit: int | None,
) -> tuple[Annotations, int]:
    """The labels that were written, and how many inputs could not be read."""
    if predictor.score_thr is None:
        raise InputError(f"{predictor.loaded.source} is {predictor.loaded.kind}, and `tbx label` takes a detector.")
    if not 0 < (threshold := predictor.score_thr if score_thr is None else score_thr) <= 1:
        raise InputError(f"--score-thr: expected a number above 0 and up to 1, got {threshold}.")
    files, problems = find_inputs(inputs)
    if problems or (video := next(filter(is_video, files), None)):
        raise problems[0] if problems else InputError(f"{video}: `tbx label` takes images. Save its frames as such.")
    for name in inputs:
        check_destination(Path(name), Path(out).expanduser())
    target = type(TARGETS[to])(f"model-labelled by {storage.file_name(predictor.loaded.source)}")

    def report(problem: InputError) -> None:
        logger.error("%s", problem)
        problems.append(problem)

    images = []
    for result in with_progress(predictor.stream(files, threshold / 2, on_error=report), "Labelling", len(files)):
        found = replace(result.detections.above(threshold), branches={})
        if target.needs and target.needs not in found.fields:
            raise InputError(f"--to {to}: the model gives no {target.needs}. Use --to yolo.")
        path = os.path.abspath(result.origin.local or result.origin.name)
        images.append((doubt(result.scores, threshold), path, result.size, found))
    if not images:
        raise InputError("No image could be read, so nothing was written.")
    doubts, paths, sizes, found_in = zip(*sorted(images, key=lambda each: -each[0])[:limit], strict=True)
    labels = _annotations(predictor, [target.class_name(name) for name in predictor.classes], paths, sizes, found_in)
    held_out = set(labels.paths[a_tenth(paths, np.arange(len(paths)), np.zeros(len(paths)))].tolist())
    with filling(Path(out).expanduser()) as root:
        (labels,) = write_splits(root, {"all": labels}, target, held_out).values()
        lines = (
            f"{own:.3f} {os.path.relpath(path, root)}\n"
            for own, path in zip(doubts, labels.paths.tolist(), strict=True)
        )
        heading = f"These images are {target.info}, and no person has checked them.\nThe least certain come first:\n\n"
        write_text(root / ORDER, heading + "".join(lines))
    return labels, len(problems)


def doubt(scores: np.ndarray, threshold: float) -> float:
    """The sum over an image's detections of 1 at the threshold, falling to 0 at half of it and at a score of 1."""
    return float(np.interp(scores, [threshold / 2, threshold, 1 + 1e-9], [0, 1, 0]).sum())


def _annotations(
    predictor: Predictor, classes: list[str], paths: Sequence[str], sizes: Sequence[Any], found: Sequence[Detections]
) -> Annotations:
    every, source = Detections.cat(found), Path(paths[0]).parent
    fields = Fields(every.fields | {"score": every.scores})
    if "keypoints" in fields:
        points = fields["keypoints"].values
        flagged = torch.cat([points[..., :2], torch.full_like(points[..., 2:], 2)], -1)
        fields["keypoints"] = fields["keypoints"].like(flagged * (points[..., 2:] >= SEEN_FROM))
    return Annotations(
        source=source,
        format="model",
        split="all",
        classes=tuple(classes),
        category_ids=tuple(predictor.loaded.facts.get("category_ids") or range(1, len(classes) + 1)),
        oriented=every.box_type is ROTATED,
        voc_metrics=False,
        paths=string_array(paths, source),
        image_ids=np.arange(1, len(paths) + 1),
        sizes=np.array(sizes),
        offsets=np.cumsum([0, *map(len, found)]),
        corners=every.box_type.corners(every.boxes.double()).numpy(),
        labels=every.labels.numpy(),
        crowd=np.zeros(len(every), bool),
        difficult=np.zeros(len(every), bool),
        areas=np.full(len(every), np.nan),
        fields=fields,
    )
