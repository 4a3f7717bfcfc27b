"""The curves of a run, kept in its checkpoints for the report."""

from collections.abc import Mapping
from typing import Any


def curve_points(phase: str, figures: Mapping[str, Any]) -> dict[str, float]:
    """The figures that can be plotted, under the names of their curves, such as "val/mAP"."""
    return {f"{phase}/{name}": value for name, value in figures.items() if isinstance(value, float)}


class History:
    """Points by name. A long curve is thinned, so that memory and checkpoints stay the same size."""

    MAX_POINTS = 1000

    def __init__(self, curves: Mapping[str, list[tuple[int, float]]] | None = None) -> None:
        self.curves = dict(curves or {})

    def add(self, iteration: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            curve = self.curves.setdefault(name, [])
            if len(curve) >= self.MAX_POINTS:
                # Keeping the first point of each equal stretch thins the whole curve evenly.
                width = 2 * iteration / self.MAX_POINTS
                curve[:] = sorted({point[0] // width: point for point in reversed(curve)}.values())
            curve.append((iteration, value))

    def latest(self, name: str) -> float | None:
        return self.curves[name][-1][1] if name in self.curves else None
