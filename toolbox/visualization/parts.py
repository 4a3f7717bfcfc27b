"""What a report is made of. `parts.html.jinja` draws each with the macro of the same name.

Whoever makes a part keeps it small, so that the size of the page does not depend on that of the data.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolbox.visualization.charts import Chart

MOST_ROWS = 100


@dataclass(frozen=True)
class Finding:
    fact: str
    advice: str  # our own words alone, with `code` between backticks


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]  # the first is over the rows' names
    rows: Sequence[Sequence[Any]]  # a name or (name, remark), then text, numbers, `Share`s or `Sketch`es
    note: str = ""
    wide: bool = False


@dataclass(frozen=True)
class Share:
    """A value from 0 to 1, shown with a bar."""

    value: float | None
    text: str | None = None  # in place of the value
    colour: str = "c0"  # one of the page's


@dataclass(frozen=True)
class Sketch:
    """A curve that fits in a table's cell."""

    points: list[list[float]]  # percent from the left and from the top


@dataclass(frozen=True)
class Matrix:
    names: Sequence[str]
    classes: int  # names beyond these stand for groups, such as the background
    counts: list[list[int]]
    shades: list[list[float]]  # each count's share of its row
    note: str


@dataclass(frozen=True)
class Outline:
    corners: list[list[int]]
    colour: str
    hint: str
    caption: tuple[str, int, int, int] | None  # its text, left, top and width
    mark: bool = False  # of a field, and not a box


@dataclass(frozen=True)
class Comparison:
    """One picture shown twice, under its labels and under its detections."""

    name: str
    tags: Sequence[tuple[str, str]]  # colour and text
    picture: np.ndarray
    labels: Sequence[Outline]
    detections: Sequence[Outline]


@dataclass(frozen=True)
class Mistake:
    """A small picture with what it is and what it was taken for, each as pieces of text and whether to mark them."""

    name: str
    picture: np.ndarray
    truth: Sequence[tuple[str, bool]]
    prediction: Sequence[tuple[str, bool]]
    score: float


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    parts: Sequence[Chart | Table | Matrix | Comparison | Mistake]


def weakest_rows(scores: np.ndarray) -> tuple[list[int], str]:
    """The classes that a table has room for, by rising score with NaN last, and a sentence if some are left out."""
    note = f"The weakest {MOST_ROWS} of {len(scores):,} classes. " if len(scores) > MOST_ROWS else ""
    return np.argsort(scores, kind="stable")[:MOST_ROWS].tolist(), note


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """Rounding never turns some into none or into all."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def quoted(name: str) -> str:
    return f"“{shortened(name, 60)}”"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 6]}…{text[-5:]}"


@dataclass(frozen=True)
class Review:
    findings: Sequence[Finding] = ()  # the most pressing first
    sections: Sequence[Section] = ()
    previews: Iterable[np.ndarray] = ()  # for dashboards: the same samples every time, drawn only when asked for
