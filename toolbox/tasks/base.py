"""What the rest of the package asks of a task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from toolbox import storage
from toolbox.arguments import Spec
from toolbox.catalogue import CONFIGS, entries
from toolbox.config.overrides import value_at
from toolbox.data.checks.findings import Findings
from toolbox.data.dataset import Dataset
from toolbox.data.facts import Facts
from toolbox.data.transforms import Pipeline
from toolbox.deferred import Tensor
from toolbox.errors import InputError
from toolbox.inference.images import Inference
from toolbox.inference.predictor import Predictor
from toolbox.inference.results import Result
from toolbox.inference.sweeps import InBatches, Sweep
from toolbox.registry import TASKS
from toolbox.structures import Batch
from toolbox.tasks.plans import Plan, Request, Start
from toolbox.visualization.parts import Review

TOLERANCE = 1e-3
"""How far an exported file's scores may be from PyTorch's."""


class ExportedGraph(Protocol):
    """A model's `export_outputs`, as an exported file has them."""

    source: str
    facts: Facts  # as the data at hand has changed them

    def prediction_settings(self) -> dict[str, Any]:
        """Those of the model, and its `facts` at export."""

    def run(self, batch: Batch, **inputs: np.ndarray) -> dict[str, Tensor]: ...


class Task:
    """What models of one kind are for. Register a subclass in `TASKS`, under their `task` and their datasets'.

    Every method has a default, so override those whose commands you want.
    """

    model_noun = "a model"
    labels_noun = "labelled images"
    example_config = ""

    result: ClassVar[type[Result]] = Result
    predictor: ClassVar[type[Predictor]] = Predictor

    truth: ClassVar[type] = object
    """What its datasets' `truth` is. A plugin's dataset with another kind is scored with the defaults."""

    model_dataset_keys: Sequence[str] = ()
    """A dataset's settings that belong to a trained model, and so carry over when it is fine-tuned."""

    precedence = 10
    """Of the tasks that could read a dataset, the one with the highest checks it."""

    learns: Sequence[str] = ()
    """The words for it in `--task`, beside its name."""

    learns_from: Sequence[str] = ()
    """Other tasks whose data it can train on."""

    result_files: Mapping[str, Callable[[Any, Sequence[Any]], str]] = {}
    """What `tbx test --out` writes beside the metrics, by file name, from the truth and the answers."""

    def __init__(self, name: str) -> None:
        self.name = name

    # Data.

    def holds(self, path: Path) -> bool:
        """Whether there are labels for this task at `path`."""
        return False

    def check_data(self, path: Path, pipeline: Pipeline | None) -> Findings | None:
        """For `tbx data check`. If the data is not this task's: None, or an `InputError` that says why not."""
        return None

    def plan(self, request: Request) -> Plan:
        """A recipe for the data, whose length is then fitted to the time. As it stands, the `example_config`."""
        if not self.example_config:
            raise InputError(f"{request.data}: this is {self.name} data, for which no recipe is fitted. Name a config.")
        base = next(entry.source for entry in entries(CONFIGS) if entry.name == self.example_config)
        return Plan(base, f"The data is {self.labels_noun}, so the model is {self.model_noun}.")

    def plan_from(self, request: Request, start: Start) -> Plan:
        """As `plan`, around a trained model, which sees images as it always has."""
        plan = self.plan(request)
        plan.start_from(start, plan.config()["global_batch_size"])
        own = plan.config()["train_dataloader"]["dataset"]["pipeline"]
        barred = () if any(step["type"] == "RandomFlip" for step in own) else ("RandomFlip",)
        keys = {}
        for loader in ("train_dataloader", "val_dataloader"):
            dataset = value_at(start.config, f"{loader}.dataset") or {}
            keys[f"{loader}.dataset.pipeline"] = [s for s in dataset.get("pipeline", ()) if s["type"] not in barred]
            keys |= {f"{loader}.dataset.{key}": dataset[key] for key in self.model_dataset_keys if key in dataset}
        plan.choose("Their way of seeing an image.", keys)
        return plan

    def example_data(self, dataset: Dataset, folder: str, objects: int | None) -> Path | None:
        """For `tbx profile` without data: a dataset written into `folder`, if it needs one."""
        if objects:
            raise InputError("--objects generates scenes for a detector. Leave it out.")
        return None

    def objects_in(self, batch: Batch) -> int:
        return 0

    # Scoring. `truth` is a dataset's, and there is an answer for each of its samples.

    def sweep(self, plain: InBatches, tile: Spec | None) -> Sweep:
        if tile:
            raise InputError("val_cfg.tile (--tile): only a detector can predict in tiles. Leave it out.")
        return plain

    def calibrate(self, truth: Any, answers: Sequence[Any]) -> Facts:
        """What a validation teaches about predicting, for the checkpoint to carry."""
        return {}

    def review(self, truth: Any, answers: Sequence[Any], samples: int, score_thr: float) -> Review:
        """For the report, with so many pictures. Its previews leave out what scores below `score_thr`."""
        return Review()

    def submission(self, config: Spec, source: str) -> Callable[..., Any]:
        """What writes `--dota-submission`, given its folder, the images, the classes and the command."""
        raise InputError(f"--dota-submission is for detectors, and {source} is {self.model_noun}. Leave it out.")

    # Exported files.

    def answers(self, graph: ExportedGraph, batch: Batch) -> list[Any]:
        """What the model's `predict` gives for `batch`, from `graph.run`."""
        raise InputError(
            f"{graph.source}: nothing here reads the outputs of the task {self.name!r}."
            " Install the plugin that registers it, with its `Task.answers`."
        )

    def answer_pairs(
        self, model: Inference, exported: Inference, images: list[np.ndarray]
    ) -> Iterator[tuple[Any, Any]]:
        """Answers that must be alike for an export to be written. The images are noise."""
        return zip(model(images), exported(images), strict=True)

    def difference(self, expected: Any, found: Any) -> str | None:
        """How two answers for one image differ beyond rounding, or None. As it stands, for numbers."""
        gap = np.abs(np.subtract(expected, found, dtype=float)).max()
        return None if gap <= TOLERANCE else f"a value differs by {gap:.4f}"


def task_named(name: str | None) -> Task:
    """One that nobody has registered gets the defaults."""
    return (TASKS.get(name or "") or Task)(name or "")


def every_task() -> list[Task]:
    return sorted(map(task_named, TASKS.names()), key=lambda task: -task.precedence)


def tasks_held(path: Path) -> list[Task]:
    """Those that `path` has labels for, the likeliest first."""
    found = []
    for each in every_task():
        with suppress(InputError):
            found += [each] if each.holds(path) else []
    return found


@contextmanager
def naming_other_tasks(*datasets: Dataset) -> Iterator[None]:
    """If opening `datasets` fails because their data is for another task, say that instead."""
    try:
        yield
    except InputError:
        for dataset in datasets:
            root = getattr(dataset, "data_root", None)
            if root and not storage.is_url(root) and type(task := task_named(dataset.task)).holds is not Task.holds:
                _refuse_other_data(storage.local_dataset(root), task)
        raise


def _refuse_other_data(path: Path, task: Task) -> None:
    found = tasks_held(path)
    if found and not {task.name, *task.learns_from} & {each.name for each in found}:
        other = found[0]
        example = f" such as {other.example_config}" if other.example_config else ""
        raise InputError(
            f"{path}: this is {other.name} data ({other.labels_noun}), and the model is {task.model_noun}, for"
            f" {task.name}. Give --data {task.name} data, or use a {other.name} model{example}."
        ) from None
