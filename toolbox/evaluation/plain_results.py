"""Reads a faultless file of COCO results in bulk. Anything else is left to `reading`, which can say what is wrong."""

from itertools import chain
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.limits import MAX_COORDINATE, MAX_SPLIT_BYTES


class _Result(msgspec.Struct, gc=False):
    image_id: int
    category_id: int
    score: float
    bbox: tuple[float, float, float, float]
    rbox: None = None


def read_plain_results(file: Path, truth: Annotations) -> np.ndarray | None:
    """[D, 7]: image, label, score, x1, y1, x2, y2."""
    try:
        if not file.is_file() or file.stat().st_size > MAX_SPLIT_BYTES:  # a pipe can be read only once
            return None
        rows = msgspec.json.decode(file.read_bytes(), type=list[_Result])
        places = [
            np.fromiter(
                map({key: index for index, key in enumerate(known)}.__getitem__, map(attrgetter(field), rows)), float
            )
            for field, known in (("image_id", truth.image_ids.tolist()), ("category_id", truth.category_ids))
        ]
    except (OSError, KeyError, RecursionError, msgspec.MsgspecError):
        return None
    scores = np.fromiter(map(attrgetter("score"), rows), float)
    boxes = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), rows)), float).reshape(-1, 4)
    if (boxes[:, 2:] < 0).any() or max(np.abs(each).max(initial=0) for each in (boxes, scores)) > MAX_COORDINATE:
        return None
    return np.column_stack([*places, scores, boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
