"""Metrics as text for a terminal or a log."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from terminaltables import AsciiTable

from toolbox.errors import first_few

_TABLED = ("per_class", "branches", "unknown_classes", "without_shared")


def metrics_table(metrics: Mapping[str, Any], shown: Sequence[str] = ()) -> str:
    """A row for each class and a last one for all, in the columns `shown`. Without those, a row for each figure.

    Each of a detector's other branches gets a table of its own.
    """
    parts = [_table(metrics, shown)]
    for name, own in metrics.items():
        if isinstance(own, Mapping) and "per_class" in own and name not in _TABLED:
            sigmas = (
                f" (sigma {', '.join(f'{each:g}' for each in dict.fromkeys(own['sigmas']))})" if "sigmas" in own else ""
            )
            parts.append(f"{_text(name).capitalize()}{sigmas}:\n{_table(own, shown)}")
        elif isinstance(own, Mapping) and name not in _TABLED:
            figures = (f"{_text(key)} {_text(value)}" for key, value in own.items() if not isinstance(value, Mapping))
            parts.append(f"{_text(name)}: {', '.join(figures)}")
    parts += [f"Branch {_text(name)}:\n{_table(own, shown)}" for name, own in metrics.get("branches", {}).items()]
    if unknown := metrics.get("unknown_classes"):
        listed = first_few(f"{_text(name)} ({count})" for name, count in unknown.items())
        parts.append(f"The model lacks {len(unknown)} class(es), whose labels count as missed: {listed}.")
    if count := metrics.get("shared_images"):
        shared = "images that were trained on, or copies, variants or pieces of them"
        if "without_shared" in metrics:
            parts.append(f"This includes {count} {shared}. Without those:\n{_table(metrics['without_shared'], shown)}")
        else:
            parts.append(f"This is only on {count} {shared}, so it says nothing of new images.")
    return "\n".join(parts)


def _table(metrics: Mapping[str, Any], shown: Sequence[str]) -> str:
    per_class = metrics.get("per_class")
    columns = [key for key in shown if key in metrics]
    if per_class and columns:
        count = next((key for key in next(iter(per_class.values())) if key not in metrics), "count")
        total = sum(scores.get(count, 0) for scores in per_class.values())
        named = [*per_class.items(), ("all", {**metrics, count: total})]
        rows: list[list[Any]] = [["class", count, *columns]]
        rows += [[name, *(scores.get(key) for key in rows[0][1:])] for name, scores in named]
    else:
        figures = [[k, v] for k, v in metrics.items() if not isinstance(v, Mapping) and k != "shared_images"]
        rows = [["metric", "value"], *figures]
    return plain_table(rows, has_total=bool(per_class and columns))


def plain_table(rows: Sequence[Sequence[Any]], has_total: bool = False) -> str:
    table = AsciiTable([[_text(cell) for cell in row] for row in rows])
    table.inner_footing_row_border = has_total
    table.justify_columns = dict.fromkeys(range(1, len(rows[0])), "right")
    return table.table


def _text(value: object) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, float):
        return f"{value:.3f}"
    # A class name must not move the cursor or recolour the terminal, and a separate accent takes no column.
    composed = unicodedata.normalize("NFC", str(value))
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in composed)
