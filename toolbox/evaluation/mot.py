"""MOTChallenge's text: frame from 1, id, left, top, width, height and score, and then three unused numbers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from toolbox.data.formats.parsing import number, read_text
from toolbox.deferred import torch
from toolbox.errors import InputError
from toolbox.structures import Detections

LAST_FRAME = 10**7
_COLUMNS = ("frame", "id", "left", "top", "width", "height", "score")


def read_mot(file: Path) -> Iterator[Detections]:
    """For each frame from the first to the last that the file has. Lines before the first row are passed over."""
    frames: dict[int, list[list[float]]] = defaultdict(list)
    text = read_text(file)
    for line_number, line in enumerate(text.splitlines(), 1):
        place, line = f"{file}, line {line_number}", line.replace('"', "").strip()
        # Beside semicolons or tabs, a comma is a decimal mark.
        cells = (
            re.split(r"\s*[;\t|]\s*", line.replace(",", "."))
            if re.search("[;\t|]", line)
            else re.split(r"\s*,\s*|\s+", line)
        )
        if not any(cells) or line.startswith("#") or not (frames or re.fullmatch(r"[\d.e+]+", cells[0])):
            continue
        if len(cells) < len(_COLUMNS):
            raise InputError(f"{place}: expected {', '.join(_COLUMNS)}, but found {line!r:.80}.")
        frame, _, left, top, width, height, score = (
            number(c, f"{place}, {n}") for c, n in zip(cells, _COLUMNS, strict=False)
        )
        if not (frame.is_integer() and 1 <= frame <= LAST_FRAME and min(width, height) >= 0):
            raise InputError(f"{place}: frames are whole numbers from 1, and sizes 0 or more, but found {line!r:.80}.")
        frames[int(frame)].append([left, top, left + width, top + height, score])
    if not frames and text.strip():
        raise InputError(f"{file}: no line has {', '.join(_COLUMNS)}.")
    tables = (
        torch.tensor(frames.get(frame, []), dtype=torch.float64).reshape(-1, 5)
        for frame in range(1, max(frames, default=0) + 1)
    )
    return (Detections(rows[:, :4], rows[:, 4], torch.zeros(len(rows), dtype=torch.long)) for rows in tables)


def mot_lines(frame: int, found: Detections) -> str:
    """For a `frame` that counts from 0. A rotated box becomes the upright one around it."""
    columns = found.fields["track"].tolist(), found.box_type.enclosing(found.boxes).tolist(), found.scores.tolist()
    return "".join(
        f"{frame + 1},{track},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.4f},-1,-1,-1\n"
        for track, (x1, y1, x2, y2), score in zip(*columns, strict=True)
    )
