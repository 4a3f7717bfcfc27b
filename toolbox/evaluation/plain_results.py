"""COCO results with boxes alone, as most tools write them. There may be millions, so they have a quick reader."""

import re
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from toolbox.data.formats.json_files import json_content
from toolbox.data.limits import MAX_COORDINATE
from toolbox.evaluation.rows import Key, Rows
from toolbox.structures import Fields

Number = Annotated[float, msgspec.Meta(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
PART = 2**17  # bytes at a time, whose objects stay in the processor's cache
_BETWEEN = re.compile(rb"}\s*,(?=\s*{)")


class _Result(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    image_id: int
    category_id: int
    bbox: tuple[Number, Number, Number, Number]
    score: Number


def plain_results(path: Path) -> Rows | None:
    """None for any other file, and for a faulty one, of which `read_prediction_file` can say more."""
    data, decoder, start, parts = json_content(path), msgspec.json.Decoder(list[_Result]), 0, []
    try:
        while gap := _BETWEEN.search(data, start + PART):
            parts.append(_columns(decoder.decode(b"[" * bool(start) + data[start : gap.start()] + b"}]")))
            start = gap.end()
        parts.append(_columns(decoder.decode(b"[" * bool(start) + data[start:])))
    except (msgspec.DecodeError, UnicodeDecodeError, OverflowError):
        return None
    images, classes, scores, boxes = map(np.concatenate, zip(*parts, strict=True))
    if (boxes[:, 2:] < 0).any():
        return None
    boxes[:, 2:] += boxes[:, :2]
    return Rows(*_keys(images), *_keys(classes), scores, boxes, Fields())


def _columns(results: list[_Result]) -> list[np.ndarray]:
    types = {"image_id": np.int64, "category_id": np.int64, "score": np.float64}
    boxes = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), results)), float, 4 * len(results))
    return [
        *(np.fromiter(map(attrgetter(key), results), types[key], len(results)) for key in types),
        boxes.reshape(-1, 4),
    ]


def _keys(ids: np.ndarray) -> tuple[list[Key], np.ndarray]:
    distinct, codes = np.unique(ids, return_inverse=True)
    return [Key(str(each), None) for each in distinct.tolist()], codes
