"""What a detector found in one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from toolbox.deferred import Device, Tensor, torch
from toolbox.structures.batch import Batch
from toolbox.structures.boxes import BoxType, box_type_of
from toolbox.structures.fields import Fields

SAME_OBJECT_IOU = 0.7


@dataclass(frozen=True)
class Detections:
    boxes: Tensor  # [K, D]
    scores: Tensor  # [K]
    labels: Tensor  # [K], int64
    fields: Fields = field(default_factory=Fields)
    branches: dict[str, "Detections"] = field(default_factory=dict)
    """What a detector's other branches found, such as R2CNN's horizontal one. Indexing leaves them whole."""

    def __post_init__(self) -> None:
        if not isinstance(self.fields, Fields):
            object.__setattr__(self, "fields", Fields(self.fields))

    @property
    def box_type(self) -> BoxType:
        return box_type_of(self.boxes)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Tensor | slice) -> "Detections":
        rows = self.boxes[index], self.scores[index], self.labels[index]
        return Detections(*rows, self.fields.take(index), self.branches)

    def to(self, device: Device) -> "Detections":
        rows = self.boxes.to(device), self.scores.to(device), self.labels.to(device)
        return Detections(*rows, self.fields.to(device), self.branches)._with_branches(lambda branch: branch.to(device))

    def above(self, score: float) -> "Detections":
        """Those of every branch that reach the score."""
        return self[self.scores >= score]._with_branches(lambda branch: branch.above(score))

    def nms(self, iou_threshold: float) -> "Detections":
        """Those that no better detection of the same class overlaps by more than the threshold."""
        return self[self.box_type.nms(self.boxes, self.scores, iou_threshold, self.labels)]

    def leaders(self) -> Tensor:
        """[K]: the surest detection of the same object under any class, which for most is the detection itself."""
        leaders = torch.arange(len(self), device=self.labels.device)
        if len(self.labels.unique()) > 1:
            kept = self.box_type.nms(self.boxes, self.scores, SAME_OBJECT_IOU)
            for rows in leaders[~torch.isin(leaders, kept)].split(256):
                close = self.box_type.overlaps(self.boxes[rows], self.boxes[kept]) > SAME_OBJECT_IOU
                surest = kept[close.int().argmax(1)]
                # Whether two boxes of one class are one object is for the model's own NMS to say.
                leaders[rows] = surest.where(close.any(1) & (self.labels[surest] != self.labels[rows]), rows)
        return leaders

    def with_one_label(self) -> "Detections":
        """Each object of every branch under its likeliest class alone."""
        leading = self.leaders() == torch.arange(len(self), device=self.labels.device)
        return self[leading]._with_branches(Detections.with_one_label)

    def transformed(self, matrix: Tensor, size: tuple[int, int]) -> "Detections":
        """Moved by a 3 x 3 matrix into an image of `size` (width, height), less those that fall outside."""
        boxes = self.box_type.clip(self.box_type.transform(self.boxes, matrix), size)
        extent = self.box_type.enclosing(boxes)
        visible = (extent[:, 2:] > 0).all(1) & (extent[:, :2] < extent.new_tensor(size)).all(1)
        moved = replace(self, boxes=boxes, fields=self.fields.transformed(matrix, size))
        moved = moved[visible & (self.box_type.areas(boxes) > 0)]
        return moved._with_branches(lambda branch: branch.transformed(matrix, size))

    @staticmethod
    def cat(parts: Sequence["Detections"]) -> "Detections":
        return Detections(
            torch.cat([part.boxes for part in parts]),
            torch.cat([part.scores for part in parts]),
            torch.cat([part.labels for part in parts]),
            Fields.cat([part.fields for part in parts]),
        )

    def _with_branches(self, function: Callable[["Detections"], "Detections"]) -> "Detections":
        return replace(self, branches={name: function(branch) for name, branch in self.branches.items()})


def in_original_pixels(found: Sequence[Detections], batch: Batch) -> list[Detections]:
    return [
        detections.to("cpu").transformed(matrix.inverse(), size)
        for detections, matrix, size in zip(found, batch.matrices, batch.original_sizes, strict=True)
    ]
