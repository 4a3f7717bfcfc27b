"""Metrics as text for a terminal or a log."""

import unicodedata
from collections.abc import Mapping
from typing import Any

from terminaltables import AsciiTable

COLUMNS = ("mAP", "AP50", "AP75", "AR100", "voc07_AP50", "voc12_AP50", "top1", "top5", "entropy")


def metrics_table(metrics: Mapping[str, Any]) -> str:
    """A row for each class and a last one for all. Without `per_class`, a row for each figure.

    Each of a detector's other branches gets a table of its own.
    """
    branches = metrics.get("branches", {})
    return "\n".join([_table(metrics), *(f"Branch {_text(name)}:\n{_table(own)}" for name, own in branches.items())])


def _table(metrics: Mapping[str, Any]) -> str:
    per_class = metrics.get("per_class")
    columns = [key for key in COLUMNS if key in metrics]
    if per_class and columns:
        count = "samples" if "top1" in metrics else "objects"
        total = sum(scores.get(count, 0) for scores in per_class.values())
        named = [*per_class.items(), ("all", {**metrics, count: total})]
        rows: list[list[Any]] = [["class", count, *columns]]
        rows += [[name, *(scores.get(key) for key in rows[0][1:])] for name, scores in named]
    else:
        rows = [["metric", "value"], *([k, v] for k, v in metrics.items() if not isinstance(v, Mapping))]
    table = AsciiTable([[_text(cell) for cell in row] for row in rows])
    table.inner_footing_row_border = bool(per_class and columns)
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
