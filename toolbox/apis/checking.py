"""`tbx data check`: finds a dataset's task, checks it, and draws its contact sheet."""

import os
import tempfile
from pathlib import Path

from toolbox import storage
from toolbox.config import load_config
from toolbox.data.checks.findings import Findings
from toolbox.data.formats.choice import place_and_formats
from toolbox.data.transforms import Pipeline
from toolbox.errors import InputError, ToolboxError
from toolbox.storage import Location
from toolbox.tasks.base import every_task
from toolbox.visualization import save_picture
from toolbox.visualization.examples import draw_examples

SHEETS = Path("work_dirs/checks")


def check_data(location: Location, config: Location | None, sheet: str | None) -> tuple[Findings, str | None]:
    """The findings, and where the contact sheet is, if any image could be drawn.

    Raises only for a faulty argument. Whatever is wrong with the dataset is a finding.
    """
    pipeline = None if config is None else _training_pipeline(config)
    source = Path(os.path.abspath(storage.local_dataset(location)))
    findings = Findings(place_and_formats(source)[0], None, None)
    _check_sheet(sheet, findings)
    try:
        findings = _check(source, pipeline)
    except InputError as error:
        findings.add_message("error", "malformed_labels", str(error))
    _check_sheet(sheet, findings)  # again, since the images may lie elsewhere
    return findings, _save_sheet(findings, sheet) if findings.examples else None


def _check(path: Path, pipeline: Pipeline | None) -> Findings:
    refusals = []
    for task in every_task():
        try:
            if findings := task.check_data(path, pipeline):
                return findings
        except InputError as error:
            refusals.append(error)
    raise refusals[0]


def _training_pipeline(config: Location) -> Pipeline:
    from toolbox.engine.builder import Builder  # which imports PyTorch

    dataset = Builder(load_config(config)).training_data()[0]
    return getattr(dataset, "pipeline", Pipeline([]))


def _check_sheet(file: str | None, findings: Findings) -> None:
    if file is not None:
        if _is_among_the_data(place := Path(file).expanduser(), findings):
            raise InputError(f"--sheet: {file} would lie in the dataset. Name a file outside it.")
        storage.Outputs.single(place, "data check", "--sheet")


def _save_sheet(findings: Findings, file: str | None) -> str:
    sheet, name = draw_examples(findings.examples, findings.classes), f"{findings.path.stem[:50]}.jpg"
    place = SHEETS / name if file is None else Path(file).expanduser()
    if not _is_among_the_data(place, findings):
        try:
            with storage.Outputs.single(place, "data check", "--sheet").new() as unfinished:
                save_picture(unfinished, sheet)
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
    return any(file.resolve().is_relative_to(Path(folder).resolve()) for folder in {str(home), *findings.folders})
