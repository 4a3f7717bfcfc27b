"""The report of a run: one page that needs no other file, no script and no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from io import BytesIO
from itertools import islice
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup
from PIL import Image

from toolbox.logs import printable
from toolbox.visualization.charts import Curves, lay_out_charts, plot_svg
from toolbox.visualization.findings import trend_findings
from toolbox.visualization.parts import MOST_ROWS, Finding, Review, Section, Table, shortened

LONGEST_TEXT = 400
FIT_INSTEAD = "`tbx train --data PATH --time 15m` fits a recipe to the data, and more time buys a better one."


def render_report(
    *,
    title: str,
    facts: Mapping[str, str],
    curves: Curves,
    metrics: Mapping[str, Any] | None,
    metric: object = None,
    review: Review | None = None,
    misfits: Sequence[str] = (),
) -> str:
    """The page's HTML, to be written as UTF-8.

    `curves` maps names such as `train/loss` to (iteration, value) points. `metrics` is what `tbx test --json` prints,
    and `metric`, which gave them, says which to show first.
    `misfits` of the recipe lead the advice, since mending those gains most.
    """
    metrics, review = metrics or {}, review or Review()
    scores = {name: value for name, value in metrics.items() if not isinstance(value, Mapping)}
    groups = {name: own for name, own in metrics.items() if isinstance(own, Mapping) and name != "per_class"}
    figures = scores | {f"{name}.{key}": value for name, own in groups.items() for key, value in own.items()}
    charted = getattr(metric, "charted", ()) or [getattr(metric, "headline", "")]
    headlines = [name for name in getattr(metric, "shown", ()) if name in figures] or list(scores)[:3]
    recipe = [Finding(" ".join(misfits), FIT_INSTEAD)] if misfits else []
    page = _template().render(
        title=title,
        facts=facts,
        headlines={name.replace(".", " "): figures[name] for name in headlines},
        findings=[*recipe, *trend_findings(curves, charted), *review.findings],
        sections=[
            Section("Training", "by iteration, with the latest values", lay_out_charts(curves, charted)),
            *review.sections,
        ],
        reviewed=bool(review.sections),
        scores={name: value for name, value in scores.items() if name not in headlines},
        tables=[table for name, rows in metrics.items() if isinstance(rows, Mapping) for table in _tables(name, rows)],
    )
    # A file name that is not UTF-8 reaches Python with surrogates, which could not be written.
    return page.encode(errors="replace").decode()


def mark_of(fact: str) -> str:
    """What only a report with this among its `facts` holds."""
    return f'<div class=""><dt>{fact}</dt><dd>'


@cache
def _template() -> Template:
    loader = PackageLoader("toolbox.visualization", "")
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_legible,
    )
    environment.filters |= {
        "number": _number,
        "data_url": _data_url,
        "plot_svg": plot_svg,
        "kind": lambda part: type(part).__name__,
        "points": lambda points: Markup(" ".join(f"{x:g},{y:g}" for x, y in points)),
    }
    return environment.get_template("report.html.jinja")


def _legible(value: Any) -> Any:
    """Text of any length and with any characters, fit to show."""
    return (
        shortened(printable(value), LONGEST_TEXT) if isinstance(value, str) and not isinstance(value, Markup) else value
    )


def _tables(title: str, rows: Mapping[str, Any]) -> list[Table]:
    if title == "per_class" or "per_class" not in rows:
        return [_table(title, rows)] if rows else []
    own = {name: value for name, value in rows.items() if name != "per_class"}
    return [_table(title, own), _table(f"{title} per class", rows["per_class"])]


def _table(title: str, rows: Mapping[str, Any]) -> Table:
    """A row is a mapping from column to value, or one value. What is nested deeper does not fit a cell."""
    named = {name: row if isinstance(row, Mapping) else {"value": row} for name, row in islice(rows.items(), MOST_ROWS)}
    columns = list(dict.fromkeys(key for row in named.values() for key in row if not isinstance(row[key], Mapping)))
    cells = [[str(name), *(row.get(column) for column in columns)] for name, row in named.items()]
    note = f"The first {MOST_ROWS} of {len(rows):,} rows." if len(rows) > MOST_ROWS else ""
    return Table(title.replace("_", " ").capitalize(), ["", *columns], cells, note)


def _number(value: Any) -> str:
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return f"{value:.3f}" if isfinite(value) else "n/a"
    return "n/a" if value is None else str(value)


def _data_url(picture: np.ndarray) -> str:
    file = BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=85)
    return Markup("data:image/jpeg;base64," + b64encode(file.getvalue()).decode())
