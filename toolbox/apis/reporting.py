"""The report of a checkpoint that has been scored outside its run."""

import re
from pathlib import PurePosixPath
from typing import Any

from toolbox import storage
from toolbox.engine.checkpoint import Checkpoint
from toolbox.engine.scoring import Scores
from toolbox.visualization import render_report
from toolbox.visualization.reviews import review

FOLDER = "work_dirs/reports"
SAMPLES, SCORE_THR = 10, 0.3


def default_report(source: str, truth: Any) -> str:
    """A place outside the checkpoint's folder, which may be read-only, remote, or in use by its run."""
    name = "_".join([*_short_path(source).with_suffix("").parts, getattr(truth, "split", "")])
    return FOLDER + "/" + re.sub(r"[^\w.+-]+", "_", name).strip("_.")[-60:] + ".html"


def write_report(location: str, checkpoint: Checkpoint, source: str, truth: Any, scores: Scores) -> None:
    """The curves are those in the checkpoint. best.pth has none."""
    facts = {
        "Model": checkpoint["config"]["model"]["type"],
        "Iteration": checkpoint["meta"].get("iter"),
        "Data": getattr(truth, "source", None),
        "Split": getattr(truth, "split", None),
        "Images": len(scores.predictions),
    }
    page = render_report(
        title=str(_short_path(source)),
        facts={name: str(value) for name, value in facts.items() if value not in (None, "")},
        curves=checkpoint.get("training", {}).get("history", {}),
        metrics=scores.metrics,
        review=review(truth, scores.predictions, SAMPLES, SCORE_THR),
    )
    storage.write_file(location, page.encode())


def _short_path(source: str) -> PurePosixPath:
    """The folder and the file. A URL's query goes, since it may hold a signature."""
    where = storage.absolute(source)
    where = where.partition("?")[0] if storage.is_url(where) else where.replace("\\", "/")
    return PurePosixPath(*where.split("/")[-2:])
