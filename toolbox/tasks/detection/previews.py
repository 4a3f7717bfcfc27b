"""An image's labels beside what a model made of it."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from unicodedata import east_asian_width

import cv2
import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.io.images import fit_levels
from toolbox.data.io.rasters import PART
from toolbox.data.io.scenes import read_picture
from toolbox.deferred import torch
from toolbox.evaluation.diagnosis import MISTAKES, Diagnosis, Verdict
from toolbox.structures import Detections, Fields
from toolbox.visualization.boxes import draw_boxes, scaled
from toolbox.visualization.parts import Comparison, Outline, shortened
from toolbox.visualization.pictures import side_by_side

LONG_SIDE = 560
MOST_OUTLINES, MOST_RINGS = 300, 64
MOST_CAPTIONS = 16
CAPTION_HEIGHT, LETTER_WIDTH = 16, 6.8  # pixels of the picture, for the style sheet's font

_levels = lru_cache(maxsize=1)(fit_levels)  # one scale for all the pictures of a split


def draw_comparison(truth: Annotations, index: int, detections: Detections, score_thr: float) -> np.ndarray:
    """Labels on the left and detections on the right."""
    image, scale, origin = _page_sized_image(truth, index)
    objects, found = truth.objects_of(index), detections[detections.scores >= score_thr]
    corners = found.box_type.corners(found.boxes).numpy() - origin
    true, own = (scaled(fields, scale, image, origin) for fields in (truth.fields.take(objects), found.fields))
    return side_by_side(
        draw_boxes(image, (truth.corners[objects] - origin) * scale, truth.labels[objects], truth.classes, fields=true),
        draw_boxes(image, corners * scale, found.labels.numpy(), truth.classes, found.scores.numpy(), fields=own),
    )


def compare(truth: Annotations, diagnosis: Diagnosis, index: int, mistakes: Sequence[int]) -> Comparison:
    """With each box coloured by what became of it. `mistakes` counts each of `MISTAKES` in image `index`."""
    picture, scale, origin = _page_sized_image(truth, index)
    size, objects = picture.shape[1::-1], np.arange(*truth.offsets[index : index + 2])

    def shown(corners: np.ndarray) -> np.ndarray:
        """A picture may be of part of a scene."""
        whole = size[0] >= int(truth.sizes[index, 0] * scale) and size[1] >= int(truth.sizes[index, 1] * scale)
        return whole | ((corners.max(1) > origin) & ((corners.min(1) - origin) * scale < size)).all(1)

    objects = objects[shown(truth.corners[objects])]
    names = [truth.classes[label] for label in truth.labels[objects]]
    labels = _outlines((truth.corners[objects] - origin) * scale, diagnosis.object_verdicts[objects], names, size)
    labels[:0] = _marks(scaled(truth.fields.take(objects), scale, picture, origin), diagnosis.object_verdicts[objects])

    own, everything = np.flatnonzero(diagnosis.images == index), diagnosis.detections
    own = own[np.argsort(-everything.scores.numpy()[own], kind="stable")]
    corners = everything.box_type.corners(everything.boxes[own]).numpy()
    own, corners = own[shown(corners)], corners[shown(corners)] - origin
    names = [f"{truth.classes[int(everything.labels[i])]} {everything.scores[i]:.2f}" for i in own]
    detections = _outlines(corners * scale, diagnosis.verdicts[own], names, size)
    detections[:0] = _marks(
        scaled(everything.fields.take(torch.tensor(own)), scale, picture, origin), diagnosis.verdicts[own]
    )

    kinds = zip((kind.name.lower() for kind in MISTAKES), mistakes, strict=True)
    tags = [(kind, f"{count:,} {kind}") for kind, count in kinds if count]
    if max(len(own), len(objects)) > MOST_OUTLINES:
        tags.append(("ignored", f"only {MOST_OUTLINES} boxes are drawn"))
    return Comparison(Path(truth.paths[index]).name.removesuffix(PART), tags, picture, labels, detections)


def _outlines(corners: np.ndarray, verdicts: np.ndarray, names: Sequence[str], size: Sequence[int]) -> list[Outline]:
    """Mistakes come last, to lie on top. They alone get captions, where those cover no other."""
    outlines: list[Outline] = []
    taken: list[tuple[int, int, int]] = []
    corners = np.nan_to_num(corners).clip(-9999, 9999).round().astype(int)
    for index in np.argsort(verdicts < MISTAKES[0], kind="stable")[:MOST_OUTLINES]:
        kind, text, caption = Verdict(verdicts[index]), shortened(names[index], 24), None
        if kind in MISTAKES and len(taken) < MOST_CAPTIONS:
            width = round(LETTER_WIDTH * sum(1 + (east_asian_width(letter) in "WF") for letter in text)) + 6
            (left, top), bottom = corners[index].min(0).tolist(), int(corners[index, :, 1].max())
            left = max(0, min(left, size[0] - width))
            for y in (top - CAPTION_HEIGHT, bottom, max(top, 0)):
                clear = all(abs(y - b) >= CAPTION_HEIGHT or left >= a + w or a >= left + width for a, b, w in taken)
                if clear and 0 <= y <= size[1] - CAPTION_HEIGHT:
                    caption = text, left, y, width
                    taken.append(caption[1:])
                    break
        colour = kind.name.lower()
        outlines.append(Outline(corners[index].tolist(), colour, f"{shortened(names[index], 40)}: {colour}", caption))
    return outlines[::-1]


def _marks(fields: Fields, verdicts: np.ndarray) -> list[Outline]:
    return [
        Outline(
            cv2.approxPolyDP(ring.round().astype(np.int32), 0.8, True)[:, 0].tolist(), colour, name, None, mark=True
        )
        for name, field in fields.take(slice(MOST_OUTLINES)).typed().items()
        for rings, verdict in zip(field.marks(), verdicts, strict=False)
        for colour in [Verdict(verdict).name.lower()]
        for ring in rings[:MOST_RINGS]
    ]


def _page_sized_image(truth: Annotations, index: int) -> tuple[np.ndarray, float, np.ndarray]:
    """The image at a size that suits a page, what it was scaled by, and its pixel at the top left."""
    levels = _levels(tuple(truth.paths.tolist()))
    image, origin = read_picture(str(truth.paths[index]), levels, truth.corners[truth.objects_of(index)])
    scale = LONG_SIDE / max(image.shape[:2])
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC), scale, origin
