"""What the engine asks of a model, whatever its task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from toolbox.errors import InputError
from toolbox.models.first_layers import FirstLayers
from toolbox.models.preprocessor import ImagePreprocessor
from toolbox.registry import MODELS
from toolbox.structures import Batch


class Model(nn.Module, ABC):
    """A model in mmengine's manner, with `forward(inputs, targets, mode="loss" | "predict" | "tensor")`.

    `data_preprocessor(batch)` makes `inputs` and `targets`. In "loss" mode the result is a dict of
    scalars, and those whose names contain "loss" are summed and minimised.

    It is no `mmengine.model.BaseModel`, whose import would double the time in which a prediction starts.
    """

    task: str = "detection"
    """The name of the `Task` that knows what to do with the answers of `predict`."""

    size_divisor: int = 1
    """Batches are padded to a multiple of this."""
    rows_before_classes: int = 0
    """In `per_class_weights`, the rows of each anchor that belong to no class, such as YOLO's box."""

    is_imported = False
    """Whether the weights are another toolkit's, whose rules for what is predicted then hold."""

    prediction_options: Mapping[str, Any] = {}
    """What one call of a predictor asks for, such as a threshold. It is set on a shallow copy of the model."""

    free_sides: tuple[str, ...] = ("height", "width")
    """The sides of its images that an exported file leaves open."""

    first_layers: FirstLayers | None = None
    """Set if its images have other than one band or three."""

    def __init__(self, data_preprocessor: nn.Module | None = None) -> None:
        super().__init__()
        self.data_preprocessor: Any = data_preprocessor or ImagePreprocessor()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def parse_losses(self, losses: Mapping[str, Tensor | Sequence[Tensor]]) -> tuple[Tensor, dict[str, Tensor]]:
        """What is minimised, and each term's mean after it, as "loss". A list counts as the sum of its means."""
        terms: dict[str, Any] = {
            name: value.mean() if isinstance(value, Tensor) else sum(part.mean() for part in value)
            for name, value in losses.items()
        }
        total: Any = sum(value for name, value in terms.items() if "loss" in name)
        return total, {"loss": total} | terms

    def init_weights(self) -> None:
        """Load pretrained weights. Only a fresh run calls this, so opening a checkpoint downloads nothing."""
        with self.first_layers.in_rgb() if self.first_layers else nullcontext():
            parts: list[Any] = list(self.children())
            for part in parts:
                if hasattr(part, "init_weights"):
                    part.init_weights()

    @abstractmethod
    def predict(self, batch: Batch) -> list[Any]:
        """One result for each image, on the CPU, in terms of the original image."""

    @abstractmethod
    def predict_with_losses(self, batch: Batch) -> tuple[list[Any], dict[str, Tensor]]:
        """`predict` and the losses, from one pass through the network."""

    def prediction_settings(self) -> dict[str, Any]:
        """Plain data that the task needs in order to predict. An exported file carries it."""
        return {}

    def export_inputs(self) -> dict[str, Tensor]:
        """Examples of what `export_outputs` takes beside the images."""
        return {}

    def export_outputs(self, data: dict[str, Any], **inputs: Tensor) -> dict[str, Tensor]:
        """The form that goes into an ONNX file: from the preprocessor's `data` to named tensors."""
        raise InputError(f"model.type: {type(self).__name__} cannot be exported, since it has no `export_outputs`.")

    def fixed_outputs(self, data: dict[str, Any]) -> dict[str, Tensor]:
        """As `export_outputs`, for one size, with no loop and no shape that depends on the image."""
        return self.export_outputs(data, **self.export_inputs())

    def frames(self, outputs: Sequence[str]) -> bool:
        """Whether those `outputs` hold for an image that the exported file has resized itself."""
        return False

    def per_class_weights(self) -> list[str]:
        """Names of the tensors with a row for each class, which `--load-from` matches by class name."""
        return []

    def logits(self, batch: Batch) -> Tensor | None:
        """Class logits for a histogram, if the model has any."""
        return None

    def _suit_backbone(self, reader: nn.Module) -> None:
        """Give the backbone the colours that it asks for, and tell it which part reads its maps."""
        if normalisation := getattr(self.backbone, "normalisation", None):
            self.data_preprocessor.default_to(normalisation)
        if hasattr(self.backbone, "freeze_unused"):
            self.backbone.freeze_unused(reader)


def build_model(spec: Mapping[str, Any], facts: Mapping[str, Any]) -> Model:
    """For the data that has these `facts`."""
    model = MODELS.build(spec, **facts)
    if facts.get("bands") and (bands := len(facts["bands"]["used"])) not in (1, 3):
        model.first_layers = FirstLayers(model.backbone, bands)
        if not model.first_layers.convs:
            raise InputError(f"model.backbone: it has no Conv2d to adapt to {bands} bands. Choose three with --bands.")
    return model
