"""The report of a run: one page that needs no other file, no script and no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from io import BytesIO
from math import isfinite
from numbers import Integral, Real
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from PIL import Image

from toolbox.visualization.charts import HEADLINE_SCORES, Curves, lay_out_charts

LONGEST_SIDE = 1600  # pixels of a sample in the page


def render_report(
    *,
    title: str,
    facts: Mapping[str, str],
    curves: Curves,
    metrics: Mapping[str, Any] | None,
    samples: Sequence[tuple[str, np.ndarray]],
) -> str:
    """The page's HTML, to be written as UTF-8.

    `curves` maps names such as `train/loss` to (iteration, value) points. `metrics` is what `tbx test --json`
    prints. `samples` pairs an image's name with a picture of its labels (left) and detections (right).
    """
    metrics = metrics or {}
    scores = {name: value for name, value in metrics.items() if not isinstance(value, Mapping)}
    headlines = [name for name in HEADLINE_SCORES if name in scores] or list(scores)[:3]
    page = _template().render(
        title=title,
        facts=facts,
        headlines={name: scores[name] for name in headlines},
        scores={name: value for name, value in scores.items() if name not in headlines},
        tables={name: _table(rows) for name, rows in metrics.items() if isinstance(rows, Mapping) and rows},
        charts=lay_out_charts(curves),
        samples=[(name, _data_url(picture), picture.shape[1]) for name, picture in samples],
    )
    # A file name that is not UTF-8 reaches Python with surrogates, which could not be written.
    return page.encode(errors="replace").decode()


@cache
def _template() -> Template:
    loader = PackageLoader("toolbox.visualization", "")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = _number
    return environment.get_template("report.html.jinja")


def _table(rows: Mapping[str, Any]) -> tuple[list[str], dict[str, list[Any]]]:
    """Column names and each row's cells. A row is a mapping from column to value, or one value."""
    named = {name: row if isinstance(row, Mapping) else {"value": row} for name, row in rows.items()}
    columns = list(dict.fromkeys(column for row in named.values() for column in row))
    return columns, {name: [row.get(column) for column in columns] for name, row in named.items()}


def _number(value: Any) -> str:
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return f"{value:.3f}" if isfinite(value) else "n/a"
    return "n/a" if value is None else str(value)


def _data_url(picture: np.ndarray) -> str:
    scale = LONGEST_SIDE / max(picture.shape[:2])
    if scale < 1:
        size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
        picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    file = BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=85, subsampling=0)
    return "data:image/jpeg;base64," + b64encode(file.getvalue()).decode()
