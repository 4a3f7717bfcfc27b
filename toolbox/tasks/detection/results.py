"""What a detector's predictor returns for one image."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toolbox.errors import InputError, first_few
from toolbox.evaluation.writing import coco_rows, detection_rows
from toolbox.inference.results import Result
from toolbox.structures import Detections, Mask
from toolbox.visualization import draw_boxes, draw_detections
from toolbox.visualization.labelling import SMALLEST_SIDE


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Result):
    """What was found in one image, best first, in the pixels of the upright original.

    `then` has the second model's result for each detection, whose `source` is the straightened crop.
    At a threshold as low as that of scoring, `scored` also holds each object's less likely classes, and `leaders`
    says which of `detections` each of those is.
    `cut` is what `tbx eval` must know of how the list was made.
    """

    then: Sequence[Result]
    category_ids: Sequence[int] = field(repr=False)  # of `classes`, in the training data
    scored: Detections = field(repr=False)
    leaders: Sequence[int] = field(repr=False)
    cut: Mapping[str, float] = field(repr=False)

    @property
    def detections(self) -> Detections:
        return self.answer

    @property
    def fields(self) -> dict[str, np.ndarray]:
        """What else the model says of each object, by name, each [K, ...]."""
        return {name: np.asarray(each.values) for name, each in self.detections.fields.typed().items()}

    @property
    def masks(self) -> list[Mask] | None:
        """None if the model has no masks."""
        return list(self.fields["mask"]) if "mask" in self.fields else None

    @property
    def keypoints(self) -> np.ndarray | None:
        """[K, P, 3] as x, y, score. None if the model has no keypoints."""
        return self.fields.get("keypoints")

    @property
    def boxes(self) -> np.ndarray:
        """[K, 4] as x1, y1, x2, y2, or [K, 5] as cx, cy, w, h, angle."""
        return self.detections.boxes.numpy()

    @property
    def scores(self) -> np.ndarray:
        return self.detections.scores.numpy()

    @property
    def labels(self) -> list[str]:
        return [self.classes[label] for label in self.detections.labels.tolist()]

    def __len__(self) -> int:
        return len(self.detections)

    def __str__(self) -> str:
        counts = Counter(self._captions() if self.then else self.labels).most_common()
        return ", ".join(f"{count} {name}" for name, count in counts) or "nothing"

    def entries(self) -> dict[str, Any]:
        rows: list[dict[str, Any]] = []
        for row, leader in zip(detection_rows(self.scored, self.classes), self.leaders, strict=True):
            (rows if leader == len(rows) else rows[leader].setdefault("other_labels", [])).append(row)
        for row, second in zip(rows, self.then, strict=False):
            row |= second.of_a_box()[2]
        branches = {name: detection_rows(branch, self.classes) for name, branch in self.detections.branches.items()}
        return {**self.cut, "detections": rows} | ({"branches": branches} if branches else {})

    def to_numpy(self) -> np.ndarray:
        """[K, D + 2]: each box, its score, and its label as a position in `classes`."""
        return np.column_stack([self.boxes, self.scores, self.detections.labels.numpy()]).astype(np.float32)

    def to_coco(self, image_id: int | str, category_ids: Mapping[str, int] | None = None) -> list[dict[str, Any]]:
        """Rows of a COCO results file. Ids go by class name, and by default are those of the training data."""
        if category_ids is None:
            return coco_rows(image_id, self.scored, self.category_ids or range(1, len(self.classes) + 1))
        if missing := sorted({self.classes[label] for label in self.scored.labels.tolist()} - set(category_ids)):
            raise InputError(f"category_ids: it has no id for {first_few(missing)}.")
        return coco_rows(image_id, self.scored, [category_ids.get(name, -1) for name in self.classes])

    def draw(self) -> np.ndarray:
        """With a second model, captions give its answers and scores, and like answers have like colours."""
        image = self.origin.read()
        if not self.then:
            return draw_detections(image, self.detections, self.classes)
        corners = self.detections.box_type.corners(self.detections.boxes).numpy()
        captions = self._captions()
        numbers = {caption: number for number, caption in enumerate(sorted(set(captions)))}
        labels, scores = [numbers[caption] for caption in captions], [second.of_a_box()[1] for second in self.then]
        return draw_boxes(image, corners, labels, list(numbers), scores, min_side=2 * SMALLEST_SIDE)

    def _captions(self) -> list[str]:
        prefixes = [f"{label}: " if len(self.classes) > 1 else "" for label in self.labels]
        return [prefix + second.of_a_box()[0] for prefix, second in zip(prefixes, self.then, strict=True)]
