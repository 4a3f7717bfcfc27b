"""What a detector's predictor returns for one image."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from toolbox.data.straightening import least_turned, picture_of
from toolbox.deferred import torch
from toolbox.errors import InputError, did_you_mean, first_few
from toolbox.evaluation.maps import geojson, write_geopackage
from toolbox.evaluation.writing import coco_rows, detection_rows
from toolbox.inference.results import Result
from toolbox.structures import ROTATED, Detections, Keypoints, Mask
from toolbox.visualization import draw_boxes, draw_detections
from toolbox.visualization.boxes import draw_tracks
from toolbox.visualization.labelling import SMALLEST_SIDE


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Result):
    """What was found in one image, best first, in the pixels of the upright original.

    `then` has the second model's result for each detection, whose `source` is the straightened crop.
    At a threshold as low as that of scoring, `scored` also holds each object's less likely classes, and `leaders`
    says which of `detections` each of those is.
    `cut` is what `tbx eval` must know of how the list was made. In tracking, `tally` has the counts so far.
    """

    then: Sequence[Result]
    category_ids: Sequence[int] = field(repr=False)  # of `classes`, in the training data
    scored: Detections = field(repr=False)
    leaders: Sequence[int] = field(repr=False)
    cut: Mapping[str, float] = field(repr=False)
    tally: Mapping[str, Any] = field(default_factory=dict, repr=False)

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
    def tracks(self) -> np.ndarray | None:
        """[K] ids. None unless the result is from `track`."""
        return self.fields.get("track")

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

    def __getitem__(self, index: Any) -> Self:
        """Some of the objects: by position, by slice, or by an array of positions or of bools."""
        rows = np.atleast_1d(np.arange(len(self))[index]).tolist()
        found, then = (
            self.detections[torch.tensor(rows, dtype=torch.long)],
            [self.then[row] for row in rows if self.then],
        )
        return replace(self, answer=found, then=then, scored=found, leaders=range(len(rows)))

    def only(self, *classes: str) -> Self:
        for name in set(classes) - set(self.classes):
            raise InputError(f"{name!r} is not a class of this model.{did_you_mean(name, self.classes)}")
        return self[np.isin(self.labels, classes)]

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
        points = self.detections.fields.get("keypoints")
        names = {"keypoint_names": list(points.skeleton.names)} if isinstance(points, Keypoints) else {}
        return {**self.cut, **self.tally, **names, "detections": rows} | ({"branches": branches} if branches else {})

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

    def to_rows(self) -> list[dict[str, Any]]:
        names = (
            ("cx", "cy", "width", "height", "angle")
            if self.detections.box_type is ROTATED
            else ("x1", "y1", "x2", "y2")
        )
        return [
            self._place()
            | {key: each for key, each in row.items() if np.isscalar(each)}
            | dict(zip(names, row.get("rbox") or row["box"], strict=True))
            for row in self.entries()["detections"]
        ]

    def to_supervision(self) -> Any:
        """As a `supervision.Detections`, which the extra of that name installs."""
        import supervision

        found = self.detections
        data: dict[str, Any] = {"class_name": np.array(self.labels, str)}
        if found.box_type is ROTATED:
            data["xyxyxyxy"] = ROTATED.corners(found.boxes).numpy()
        masks = np.stack(list(map(np.asarray, self.masks))) if self.masks else None
        boxes = found.box_type.enclosing(found.boxes).numpy()
        return supervision.Detections(boxes, masks, self.scores, found.labels.numpy(), self.tracks, data)

    def crops(self) -> list[tuple[str, np.ndarray]]:
        image, boxes = self.origin.open(), least_turned(ROTATED.convert(self.detections.boxes.double()).numpy())
        return [(label, picture_of(image, box)) for label, box in zip(self.labels, boxes, strict=True)]

    def write_map(self, file: Path) -> bool:
        if file.suffix == ".gpkg" and self.origin.georeference:
            write_geopackage(file, self.detections, self.classes, self.origin.georeference)
        else:
            file.write_text(json.dumps(self.to_geojson()), "utf-8")
        return True

    def to_geojson(self) -> dict[str, Any]:
        """A FeatureCollection in longitude and latitude, for a georeferenced image."""
        return geojson(self.detections, self.classes, self.origin.georeference, self.origin.name)

    def draw(self) -> np.ndarray:
        """With a second model, captions give its answers and scores, and like answers have like colours."""
        image, found = self.origin.picture(), self.detections
        if (size := image.shape[1::-1]) != self.size:
            matrix = torch.tensor(np.diag([*np.divide(size, self.size), 1]))
            found = replace(
                found,
                boxes=found.box_type.transform(found.boxes, matrix),
                fields=found.fields.transformed(matrix, size),
                branches={},
            )
        corners = found.box_type.corners(found.boxes).numpy()
        if self.tracks is not None:
            return draw_tracks(image, corners, self.tracks.tolist(), self.labels, found.fields, self.tally)
        if not self.then:
            return draw_detections(image, found, self.classes)
        captions = self._captions()
        numbers = {caption: number for number, caption in enumerate(sorted(set(captions)))}
        labels, scores = [numbers[caption] for caption in captions], [second.of_a_box()[1] for second in self.then]
        return draw_boxes(image, corners, labels, list(numbers), scores, min_side=2 * SMALLEST_SIDE)

    def _captions(self) -> list[str]:
        prefixes = [f"{label}: " if len(self.classes) > 1 else "" for label in self.labels]
        return [prefix + second.of_a_box()[0] for prefix, second in zip(prefixes, self.then, strict=True)]
