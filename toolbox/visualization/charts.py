"""Curves laid out as line charts. The report's template draws them as SVG, so they follow its theme."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import ceil, floor, log10

import numpy as np

Curves = Mapping[str, Sequence[tuple[int, float]]]

HEADLINE_SCORES = ("mAP", "AP50", "AP75", "voc07_AP50", "voc12_AP50", "accuracy", "top1", "top5")
CHARTS = {
    "Validation scores": [f"val/{name}" for name in HEADLINE_SCORES],
    "Loss": ["train/loss", "val/loss"],
    "Loss terms": ["train/loss_*", "val/loss_*"],
    "Learning rate": ["train/lr"],
}
MOST_POINTS = 240


@dataclass(frozen=True)
class Line:
    name: str
    colour: int  # an index into the page's colours
    dashed: bool
    points: list[list[float]]  # percent of the plot from its left and from its top
    figure: float  # for the legend


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    x_ticks: dict[float, str]  # by position, in the units of `Line.points`
    y_ticks: dict[float, str]
    x_label: str = ""
    marker: float | None = None  # the position of an upright line


def lay_out_charts(curves: Curves) -> list[Chart]:
    """Those of `CHARTS` that have a finite point to show, all over the same range of iterations."""
    arrays = {name: np.array(points, np.float64).reshape(-1, 2) for name, points in curves.items()}
    finite = {name: points[np.isfinite(points).all(1)] for name, points in arrays.items()}
    finite = {name: points for name, points in finite.items() if len(points)}
    end = max([1, *(points[:, 0].max() for points in finite.values())])
    groups = {
        title: {name: finite[name] for pattern in patterns for name in finite if fnmatchcase(name, pattern)}
        for title, patterns in CHARTS.items()
    }
    return [_chart(title, group, end) for title, group in groups.items() if group]


def unit_chart(
    title: str,
    x_label: str,
    x: np.ndarray,
    curves: Sequence[tuple[str, np.ndarray, float]],
    marker: float | None = None,
) -> Chart:
    """A chart whose axes run from 0 to 1. A curve is its name, its values at `x`, and its figure for the legend."""
    lines = [Line(name, index, False, unit_points(x, y), figure) for index, (name, y, figure) in enumerate(curves)]
    x_ticks = {float(position): f"{position / 100:g}" for position in range(0, 101, 20)}
    y_ticks = {100 - position: label for position, label in x_ticks.items()}
    return Chart(title, lines, x_ticks, y_ticks, x_label, None if marker is None else round(100 * marker, 2))


def unit_points(x: np.ndarray, y: np.ndarray) -> list[list[float]]:
    """As `Line.points`, less those that are undefined or lie inside a level stretch."""
    points = (100 * np.stack([x, 1 - y], 1)[np.isfinite(y)]).round(1)
    needed = np.ones(len(points), bool)
    needed[1:-1] = (points[1:-1, 1] != points[:-2, 1]) | (points[1:-1, 1] != points[2:, 1])
    return points[needed].tolist()


def _chart(title: str, curves: dict[str, np.ndarray], end: float) -> Chart:
    thinned = {name: _thinned(points) for name, points in curves.items()}
    values = np.concatenate([points[:, 1] for points in thinned.values()])
    # One spike would flatten the rest of the chart, so it runs off the top.
    highest = min(values.max(), 3 * np.quantile(values, 0.9)) if np.median(values) > 0 else values.max()
    lowest = min(0, values.min())
    step = _round_step(highest - lowest or 1)
    levels = step * np.arange(floor(lowest / step), max(1, ceil(highest / step - 1e-9)) + 1)
    top, span = levels[-1], np.ptp(levels)

    splits, terms = zip(*(name.split("/", 1) for name in curves), strict=True)
    distinct, mixed = list(dict.fromkeys(terms)), len(set(splits)) > 1
    lines = []
    for index, (name, split, term) in enumerate(zip(curves, splits, terms, strict=True)):
        points = ((thinned[name] - [0, top]) / [end, -span] * 100).clip(-1000, 100).round(2).tolist()
        colour = distinct.index(term) if len(distinct) > 1 else index
        label = (f"{split} " if mixed else "") + term.removeprefix("loss_")
        lines.append(Line(label, colour, mixed and split == "val", points, curves[name][-1, 1]))
    iterations = range(0, int(end) + 1, max(1, round(_round_step(end))))
    return Chart(
        title,
        lines,
        {round(100 * x / end, 2): f"{x / 1000:g}k" if x and end >= 10_000 else str(x) for x in iterations},
        {round(100 * (top - y) / span, 2): f"{y:.3g}" for y in levels},
    )


def _thinned(points: np.ndarray) -> np.ndarray:
    """Long curves become the means of runs of neighbours, which keeps the page small and readable."""
    if len(points) <= MOST_POINTS:
        return points
    return np.array([run.mean(0) for run in np.array_split(points, MOST_POINTS)])


def _round_step(span: float) -> float:
    """The least of 1, 2 or 5 times a power of ten that crosses `span` in six steps."""
    power = 10.0 ** floor(log10(span / 6))
    return next(factor * power for factor in (1, 2, 5, 10) if 6 * factor * power >= span * (1 - 1e-9))
