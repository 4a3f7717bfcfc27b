"""What a classifier's answers become."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.data.checks.findings import Findings
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.errors import first_few
from toolbox.inference.results import Result
from toolbox.registry import TASKS
from toolbox.structures import Batch, Classification
from toolbox.structures.classes import as_classifications
from toolbox.tasks.base import ExportedGraph, Task
from toolbox.tasks.classification.checks import check_class_folders
from toolbox.tasks.classification.dataset import ClassificationDataset
from toolbox.tasks.classification.folders import class_folder_splits
from toolbox.tasks.classification.labels import ClassLabels
from toolbox.tasks.classification.review import review
from toolbox.tasks.plans import USUAL_WORK, Plan, Request
from toolbox.tasks.sides import SIDES, changed_by_flips
from toolbox.visualization import side_by_side
from toolbox.visualization.labelling import draw_activation, legible, with_caption
from toolbox.visualization.parts import Review

SMALL, LARGE = 40, 160  # pixels


class ClassPrediction(Result):
    """The likeliest class of one image."""

    answer: Classification

    @property
    def label(self) -> str:
        return self.classes[self.answer.label]

    @property
    def score(self) -> float:
        return self.answer.score

    @property
    def probabilities(self) -> dict[str, float]:
        return dict(zip(self.classes, self.answer.probabilities.tolist(), strict=True))

    def to_numpy(self) -> np.ndarray:
        """[C]: the probability of each of `classes`."""
        return self.answer.probabilities

    def __str__(self) -> str:
        return f"{self.label} {self.score:.2f}"

    def entries(self) -> dict[str, Any]:
        return {"label": self.label, "score": round(self.score, 6)}

    def draw(self) -> np.ndarray:
        """The image beside the activation map of its class."""
        picture, found = legible(self.origin.read()), self.answer
        if found.activation is not None and found.to_cells is not None:
            to_original = np.diag([*np.divide(self.size, picture.shape[1::-1]), 1])
            picture = side_by_side(picture, draw_activation(picture, found.activation, found.to_cells @ to_original))
        return with_caption(picture, str(self))

    def of_a_box(self) -> tuple[str, float, dict[str, Any]]:
        return self.label, self.score, {"class": self.label, "class_score": round(self.score, 6)}


@TASKS.register_module(name="classification")
class ClassificationTask(Task):
    """Gives an image one class."""

    model_noun, labels_noun, example_config = "a classifier", "a folder for each class", "gap_classifier_lite"
    model_dataset_keys = ("max_side",)
    truth, result = ClassLabels, ClassPrediction
    precedence = 1
    learns = ("classes",)
    learns_from = ("detection",)

    def holds(self, path: Path) -> bool:
        return bool(class_folder_splits(path))

    def check_data(self, path: Path, pipeline: Pipeline | None) -> Findings | None:
        return check_class_folders(path) if path.exists() else None

    def plan(self, request: Request) -> Plan:
        data, validation = (
            ClassificationDataset([], request.data, request.train_split),
            ClassificationDataset([], None, request.val_split),
        )
        data.open_for_training(validation)
        side = int(
            np.median([max(data.input_size(Draw(index))) for index in range(0, len(data), len(data) // 200 + 1)])
        )
        summary = f"{len(data):,} samples of about {side} pixels are in {len(data.truth.classes)} classes."
        if side <= SMALL:
            name, reason = "lite", "A small network learns them anew."
        else:
            name, reason = "r18", "A pretrained ResNet-18 is fine-tuned."
        plan = Plan(f"toolbox::gap_classifier/gap_classifier_{name}.py", f"{summary} {reason}")
        if side > SMALL and request.prefer == "speed":
            plan.choose("Speed is preferred, so it sees fewer pixels.", _seen_at(plan, 64))
        elif side > LARGE and request.work > 3 * USUAL_WORK:
            keys = _seen_at(plan, 224) | {"model.backbone.frozen_stages": 1}
            plan.choose("There is time for more pixels, and to train more of the network.", keys)
        if sided := changed_by_flips(data.truth.classes, SIDES):
            steps = plan.config()["train_dataloader"]["dataset"]["pipeline"]
            plan.choose(
                f"Nothing is flipped, because of the classes {first_few(map(repr, sided), 3)}.",
                {"train_dataloader.dataset.pipeline": [step for step in steps if step["type"] != "RandomFlip"]},
            )
        return plan

    def review(self, truth: Any, answers: Sequence[Classification], samples: int, score_thr: float) -> Review:
        return review(truth, answers, samples)

    def answers(self, graph: ExportedGraph, batch: Batch) -> list[Classification]:
        out = graph.run(batch)
        return as_classifications(out["probabilities"], out["activations"], batch)

    def difference(self, expected: Classification, found: Classification) -> str | None:
        return super().difference(expected.probabilities, found.probabilities)


def _seen_at(plan: Plan, side: int) -> dict[str, Any]:
    """The plan's pipelines, for squares of another `side`."""
    keys: dict[str, Any] = {"train_dataloader.dataset.max_side": side * 3 // 2}
    for loader in ("train_dataloader", "val_dataloader"):
        steps = plan.config()[loader]["dataset"]["pipeline"]
        sized = [step | dict.fromkeys(step.keys() & {"scale", "crop_size"}, (side, side)) for step in steps]
        keys[f"{loader}.dataset.pipeline"] = sized
    return keys
