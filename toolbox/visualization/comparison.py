"""The scores of several runs against their times."""

from pathlib import Path
from typing import Any

PANELS = {"training_minutes": "Training, minutes", "milliseconds": "Prediction, ms an image"}


def save_comparison(path: Path, comparison: dict[str, Any]) -> None:
    """Bars are 95% intervals."""
    from matplotlib import style
    from matplotlib.figure import Figure

    headline, runs = comparison["headline"], comparison["runs"]
    panels = {key: title for key, title in PANELS.items() if any(run[key] is not None for run in runs)}
    with style.context(["default", {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}]):
        figure = Figure(figsize=(9, 3.6 + 0.12 * len(runs)), dpi=120, layout="constrained")
        (row,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
        for axes, (key, title) in zip(row, panels.items(), strict=True):
            for number, run in enumerate(runs):
                if run[key] is not None:
                    name = f"{number + 1} {run['name'][-50:]}" if key == "milliseconds" else None
                    axes.plot([run[key]] * 2, run["interval"] or [run[headline]] * 2, color=f"C{number}", alpha=0.5)
                    axes.plot(run[key], run[headline], "o", color=f"C{number}", label=name)
                    axes.annotate(str(number + 1), (run[key], run[headline]), (6, 3), textcoords="offset points")
            axes.set(xlabel=title, xlim=(0, 1.15 * max(run[key] or 0.1 for run in runs)))
            axes.grid(axis="y", alpha=0.3)
        figure.axes[0].set_ylabel(f"{headline}, with its 95% interval")
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        figure.savefig(path)
