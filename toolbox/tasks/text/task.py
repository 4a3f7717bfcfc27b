"""What a recogniser's answers become."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.data.checks.findings import Findings
from toolbox.data.io.scenes import Scene
from toolbox.data.straightening import picture_of
from toolbox.data.transforms import Pipeline
from toolbox.inference.predictor import Predictor
from toolbox.inference.results import Result
from toolbox.registry import TASKS
from toolbox.structures import Batch, Reading
from toolbox.tasks.base import TOLERANCE, ExportedGraph, Task
from toolbox.tasks.text.checks import check_text
from toolbox.tasks.text.labels import TextLabels
from toolbox.tasks.text.review import review
from toolbox.tasks.text.sources import text_splits
from toolbox.visualization.parts import Review


class TextPrediction(Result):
    """The text in one image, and the probability that the model gives it."""

    answer: Reading

    @property
    def text(self) -> str:
        return self.answer.text

    @property
    def score(self) -> float:
        return self.answer.score

    def entries(self) -> dict[str, Any]:
        return {"text": self.text, "score": round(self.score, 6)}

    def __str__(self) -> str:
        return f'"{self.text}" {self.score:.2f}'

    def of_a_box(self) -> tuple[str, float, dict[str, Any]]:
        return f'"{self.text}"', self.score, {"text": self.text, "text_score": round(self.score, 6)}


class TextPredictor(Predictor):
    def in_boxes(self, image: np.ndarray | Scene, boxes: np.ndarray) -> list[TextPrediction]:
        """The text runs along each box's width, and a box does not say which way."""
        crops = [picture_of(image, box) for box in boxes]
        pairs = zip(self(crops), self(np.rot90(crop, 2) for crop in crops), strict=True)
        # A recogniser can be sure that it sees no text in what is upside down.
        return [max(pair, key=lambda reading: (bool(reading.text), reading.score)) for pair in pairs]


@TASKS.register_module(name="text")
class TextTask(Task):
    """Reads the line of text in an image."""

    model_noun, labels_noun, example_config = "a text recogniser", "images with what they say", "crnn_lite"
    model_dataset_keys = ("letter_case", "unknown_characters")
    truth, result, predictor = TextLabels, TextPrediction, TextPredictor
    precedence = 2

    def holds(self, path: Path) -> bool:
        return bool(text_splits(path))

    def check_data(self, path: Path, pipeline: Pipeline | None) -> Findings | None:
        return check_text(path) if path.exists() else None

    def review(self, truth: Any, answers: Sequence[Reading], samples: int, score_thr: float) -> Review:
        return review(truth, answers, samples)

    def answers(self, graph: ExportedGraph, batch: Batch) -> list[Reading]:
        from toolbox.models.heads.ctc import read  # here, since the models import PyTorch

        out = graph.run(batch)
        return read(out["log_probs"], out["frames"], graph.facts["classes"], graph.prediction_settings()["beam_width"])

    def difference(self, expected: Reading, found: Reading) -> str | None:
        if expected.text == found.text and abs(expected.score - found.score) <= TOLERANCE:
            return None
        return f"it reads {found.text!r} at {found.score:.3f}, not {expected.text!r} at {expected.score:.3f}"
