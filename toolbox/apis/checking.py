"""`tbx data check`: finds a dataset's task, checks it, and draws its contact sheet."""

import os
import tempfile
from pathlib import Path

from toolbox import storage
from toolbox.config import load_config
from toolbox.data.checks.classification import check_class_folders
from toolbox.data.checks.detection import check_detection
from toolbox.data.checks.findings import Findings
from toolbox.data.checks.text import check_text
from toolbox.data.formats import open_dataset
from toolbox.data.transforms import Pipeline
from toolbox.engine.recipe import Recipe
from toolbox.errors import InputError, ToolboxError
from toolbox.registry import FORMATS
from toolbox.storage import Location
from toolbox.visualization import save_picture
from toolbox.visualization.examples import draw_examples

SHEETS = Path("work_dirs/checks")


def check_data(location: Location, config: Location | None = None) -> Findings:
    """Raises only if there is nothing at `location`. Whatever is wrong with what is there is a finding."""
    pipeline = None if config is None else _training_pipeline(config)
    path = Path(os.path.abspath(storage.local_dataset(location)))
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file or folder. Name a dataset's folder or annotation file.")
    try:
        # Objects first: their datasets may hold lists of images, and always hold folders of them.
        has_objects = any(FORMATS.get(name).detect(path) is not None for name in FORMATS.names())
        other = None if has_objects else check_text(path) or check_class_folders(path)
        return other or check_detection(open_dataset(path), pipeline)
    except InputError as error:
        findings = Findings(path, None, None)
        findings.add_message("error", "malformed_labels", str(error))
        return findings


def _training_pipeline(config: Location) -> Pipeline:
    dataset = Recipe(load_config(config)).training_data()[0]
    return getattr(dataset, "pipeline", Pipeline([]))


def save_sheet(findings: Findings, file: str | None = None) -> str | None:
    """Returns where the sheet is, which is never in the dataset, or None if no image can be drawn."""
    if file is not None and _is_among_the_data(Path(file).expanduser(), findings):
        raise InputError(f"--sheet: {file} would lie in the dataset. Name a file outside it.")
    if not findings.examples:
        return None
    sheet, name = draw_examples(findings.examples, findings.classes), f"{findings.path.stem[:50]}.jpg"
    place = SHEETS / name if file is None else Path(file).expanduser()
    if not _is_among_the_data(place, findings):
        try:
            save_picture(place, sheet)
            return str(place.absolute())
        except ToolboxError:
            if file is not None:
                raise
    # The working folder is the dataset's own, or is read-only.
    place = Path(tempfile.mkdtemp(prefix="tbx-check-"), name)
    save_picture(place, sheet)
    return str(place)


def _is_among_the_data(file: Path, findings: Findings) -> bool:
    path = findings.path
    # An annotation file's dataset is its folder, and the one above if that is `annotations`.
    home = path if path.is_dir() else path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    return any(file.resolve().is_relative_to(Path(folder).resolve()) for folder in (home, *findings.folders))
