"""Backbone, neck and dense head."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from toolbox.arguments import Spec, call_with, require
from toolbox.models.assigners import Assigner
from toolbox.models.base import Model
from toolbox.models.detectors.selection import Selection, in_original_pixels
from toolbox.models.heads import DenseHead
from toolbox.models.preprocessor import ImagePreprocessor
from toolbox.registry import ASSIGNERS, BACKBONES, HEADS, MODELS, NECKS
from toolbox.structures import Batch, Detections, Targets, box_type_named


@MODELS.register_module(name=["SingleStageDetector", "FCOS", "RetinaNet", "YOLOV3"])
class SingleStageDetector(Model):
    """A detector of horizontal or rotated boxes that predicts in one pass.

    `classes`, `max_objects` and `object_sizes` come from the data. Each part learns its channels and
    strides from the part before it.
    """

    def __init__(
        self,
        backbone: Spec,
        head: Spec,
        classes: Sequence[str],
        neck: Spec | None = None,
        box_type: str = "horizontal",
        data_preprocessor: Spec | None = None,
        train_cfg: Spec | None = None,
        test_cfg: Spec | None = None,
        max_objects: int = 0,
        object_sizes: Sequence[Sequence[float]] = (),
    ) -> None:
        super().__init__(call_with(ImagePreprocessor, data_preprocessor or {}, "model.data_preprocessor"))
        self.box_type = box_type_named(box_type)
        self.backbone = BACKBONES.build(backbone)
        self.size_divisor = getattr(self.backbone, "size_divisor", max(self.backbone.strides))
        self.neck = neck and NECKS.build(neck, in_channels=self.backbone.out_channels, in_strides=self.backbone.strides)
        last = self.neck or self.backbone
        self.head = HEADS.build(
            head,
            num_classes=len(classes),
            in_channels=last.out_channels,
            strides=last.strides,
            box_type=self.box_type,
            object_sizes=object_sizes,
            assigner=call_with(_train_cfg, train_cfg or {}, "model.train_cfg"),
        )
        require(isinstance(self.head, DenseHead), f"{head['type']} cannot be the head. Use one such as RetinaHead")
        self.rows_before_classes = getattr(self.head, "rows_before_classes", 0)
        self.select = call_with(Selection, test_cfg or {}, "model.test_cfg", max_objects=max_objects)

    def forward(
        self,
        inputs: Tensor,
        targets: Targets | None = None,
        mode: Literal["loss", "predict", "tensor"] = "tensor",
    ) -> Any:
        """Losses, `Detections` in the pixels of `inputs`, or the head's raw output."""
        maps = self.backbone(inputs)
        out = self.head(self.neck(maps) if self.neck else maps)
        if mode == "loss":
            return self.head.loss(out, targets)
        return self.select(self.head.decode(out)) if mode == "predict" else out

    def predict(self, batch: Batch) -> list[Detections]:
        return in_original_pixels(self(**self.data_preprocessor(batch), mode="predict"), batch)

    def predict_with_losses(self, batch: Batch) -> tuple[list[Detections], dict[str, Tensor]]:
        data = self.data_preprocessor(batch)
        out = self(data["inputs"])
        return in_original_pixels(self.select(self.head.decode(out)), batch), self.head.loss(out, data["targets"])

    def per_class_weights(self) -> list[str]:
        layers = tuple(f"head.{layer}." for layer in getattr(self.head, "class_layers", ()))
        return [name for name in self.state_dict() if name.startswith(layers)]

    def logits(self, batch: Batch) -> Tensor | None:
        return getattr(self(**self.data_preprocessor(batch)), "logits", None)


def _train_cfg(assigner: Spec | None = None) -> Assigner | None:
    return ASSIGNERS.build(assigner) if assigner else None
