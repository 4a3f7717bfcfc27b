"""Backbone and classification head."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from toolbox.arguments import Spec, call_with
from toolbox.models.base import Model
from toolbox.models.preprocessor import ImagePreprocessor
from toolbox.registry import BACKBONES, HEADS, MODELS
from toolbox.structures import Batch, Classification, ClassTargets
from toolbox.structures.classes import as_classifications


@MODELS.register_module()
class ImageClassifier(Model):
    """Gives each image one of `classes`, which come from the data."""

    task = "classification"

    def __init__(self, backbone: Spec, head: Spec, classes: Sequence[str], data_preprocessor: Spec | None = None):
        super().__init__(call_with(ImagePreprocessor, data_preprocessor or {}, "model.data_preprocessor"))
        self.backbone = BACKBONES.build(backbone)
        self.head = HEADS.build(head, num_classes=len(classes), in_channels=self.backbone.out_channels)
        self._suit_backbone(self.head)

    def forward(
        self, inputs: Tensor, targets: ClassTargets | None = None, mode: Literal["loss", "predict", "tensor"] = "tensor"
    ) -> Any:
        """Losses, probabilities with activation maps, or the head's raw output."""
        out = self.head(self.backbone(inputs))
        if mode == "loss":
            return self.head.loss(out, targets)
        return self.head.decode(out) if mode == "predict" else out

    def predict(self, batch: Batch) -> list[Classification]:
        probabilities, activations = self(**self.data_preprocessor(batch), mode="predict")
        return as_classifications(probabilities, activations, batch)

    def predict_with_losses(self, batch: Batch) -> tuple[list[Classification], dict[str, Tensor]]:
        data = self.data_preprocessor(batch)
        out = self(data["inputs"])
        probabilities, activations = self.head.decode(out)
        return as_classifications(probabilities, activations, batch), self.head.loss(out, data["targets"])

    def export_outputs(self, data: dict[str, Any], **inputs: Tensor) -> dict[str, Tensor]:
        return dict(zip(("probabilities", "activations"), self(**data, mode="predict"), strict=True))

    def frames(self, outputs: Sequence[str]) -> bool:
        return True

    def per_class_weights(self) -> list[str]:
        layers = getattr(self.head, "class_layers", ())
        return [f"head.{name}" for name in self.head.state_dict() if name.partition(".")[0] in layers]

    def logits(self, batch: Batch) -> Tensor:
        return self(**self.data_preprocessor(batch)).logits
