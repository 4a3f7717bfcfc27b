"""What every detector is: a network that gives candidates, and a way to finish them."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, call_with
from toolbox.models.base import Model
from toolbox.models.branches import FieldBranches
from toolbox.models.detectors.framed import can_be_moved, in_image, shown
from toolbox.models.detectors.padded_selection import best_candidates, padded_detections, padded_fields
from toolbox.models.detectors.selection import Selection
from toolbox.models.heads import Candidates
from toolbox.models.preprocessor import DetDataPreprocessor
from toolbox.models.priors import YOLOAnchorGenerator
from toolbox.registry import BACKBONES, NECKS
from toolbox.structures import Batch, Detections, Targets, box_type_named
from toolbox.structures.cut import Cut, keeps_cap
from toolbox.structures.detections import in_original_pixels

FIXED_ROWS, FIXED_WITH_FIELDS = 1000, 300  # TensorRT's TopK stops at 3,840


class Outputs(NamedTuple):
    maps: Sequence[Tensor]  # of the neck
    out: Any  # of the first head
    sizes: Tensor


class Detector(Model):
    """Implement `outputs`, `loss` and `decode`, and set `select`. Prediction, tiles and export follow from those.

    It has a backbone and a neck, each of which learns its channels and strides from the part before it.
    `sizes` [B, 2] are always the images' widths and heights within their padding.
    To take `model.fields`, call `_add_fields`, return `Outputs` from `outputs`, and add `fields.loss` to the losses.
    """

    select: Selection
    branch_selections: Mapping[str, Selection] = {}

    def __init__(
        self,
        backbone: Spec,
        neck: Spec | None = None,
        box_type: str = "horizontal",
        data_preprocessor: Spec | None = None,
    ) -> None:
        super().__init__(call_with(DetDataPreprocessor, data_preprocessor or {}, "model.data_preprocessor"))
        self.box_type = box_type_named(box_type)
        self.backbone = BACKBONES.build(backbone)
        needed = getattr(self.backbone, "size_divisor", None)
        self.size_divisor = needed or self.data_preprocessor.pad_size_divisor or max(self.backbone.strides)
        self.neck = neck and NECKS.build(neck, in_channels=self.backbone.out_channels, in_strides=self.backbone.strides)
        self._suit_backbone(self.neck or nn.Identity())
        self.fields = FieldBranches({}, {})

    @abstractmethod
    def outputs(self, inputs: Tensor, sizes: Tensor, targets: Targets | None = None) -> Any:
        """One pass through the network. It gets `targets` only in training, so that no score can rest on them."""

    @abstractmethod
    def loss(self, out: Any, targets: Targets) -> dict[str, Tensor]: ...

    @abstractmethod
    def decode(self, out: Any) -> Candidates: ...

    def candidates(self, inputs: Tensor, sizes: Tensor | None = None, targets: Targets | None = None) -> Candidates:
        return self.decode(self.outputs(inputs, _sizes(inputs, sizes), targets))

    def finish(self, candidates: Candidates, sizes: Tensor, cut: Cut | None = None) -> list[Detections]:
        """In the pixels of the inputs. Without a `cut`, these are the lists that are scored."""
        others = {name: self.branch_selections[name](own, sizes, cut) for name, own in candidates.branches.items()}
        return [
            replace(found, branches={name: each[image] for name, each in others.items()})
            for image, found in enumerate(self.select(candidates, sizes, cut))
        ]

    def detect(self, inputs: Tensor, sizes: Tensor, cut: Cut | None = None) -> list[Detections]:
        return self._detections(self.outputs(inputs, sizes), sizes, cut)

    def _detections(self, out: Any, sizes: Tensor, cut: Cut | None = None) -> list[Detections]:
        return self._with_fields(self.finish(self.decode(out), sizes, cut), out)

    def _with_fields(self, found: list[Detections], out: Any) -> list[Detections]:
        return [self.fields.added_to(own, out.maps, image) for image, own in enumerate(found)] if self.fields else found

    def forward(
        self,
        inputs: Tensor,
        targets: Any = None,
        mode: Literal["loss", "predict", "tensor"] = "tensor",
        sizes: Tensor | None = None,
    ) -> Any:
        """Losses, `Detections` in the pixels of `inputs`, or what `raw` gives."""
        sizes = _sizes(inputs, sizes)
        if mode == "loss":
            return self.loss(self.outputs(inputs, sizes, targets), targets)
        if mode == "predict":
            return self.detect(inputs, sizes, self.prediction_options.get("cut"))
        return self.raw(self.outputs(inputs, sizes))

    def raw(self, out: Any) -> Any:
        return out

    def predict(self, batch: Batch) -> list[Detections]:
        return in_original_pixels(self(**self.data_preprocessor(batch), mode="predict"), batch)

    def predict_with_losses(self, batch: Batch) -> tuple[list[Detections], dict[str, Tensor]]:
        data = self.data_preprocessor(batch)
        out = self.outputs(data["inputs"], data["sizes"])
        return in_original_pixels(self._detections(out, data["sizes"]), batch), self.loss(out, data["targets"])

    def prediction_settings(self) -> dict[str, Any]:
        caps = {prefix: select.max_per_img for prefix, select in self._by_prefix(self.select, self.branch_selections)}
        return {"score_thr": self.select.score_thr, "caps": caps, "iou_threshold": self.select.iou_threshold}

    def export_inputs(self) -> dict[str, Tensor]:
        return {"score_thr": torch.tensor(0.3), "frame": torch.zeros(6)}

    def export_outputs(self, data: dict[str, Any], **inputs: Tensor) -> dict[str, Tensor]:
        sizes, capped = data["sizes"], keeps_cap(self.select.max_per_img, self.is_imported)
        out = self.outputs(data["inputs"], sizes)
        candidates = self.exportable_candidates(out)
        selections = dict(self._by_prefix(self.select, self.branch_selections))
        outputs: dict[str, Tensor] = {}
        for prefix, own in self._by_prefix(candidates, candidates.branches):
            rows = padded_detections(own, selections[prefix], sizes, inputs["score_thr"], capped)
            rows = shown(rows, inputs["frame"], one_label=own.scores.shape[2] > 1 and not self.is_imported)
            rows |= padded_fields(self.fields, out.maps, rows) if self.fields and not prefix else {}
            outputs |= {prefix + name: values for name, values in in_image(rows, inputs["frame"]).items()}
        return outputs

    def fixed_outputs(self, data: dict[str, Any]) -> dict[str, Tensor]:
        out = self.outputs(data["inputs"], data["sizes"])
        rows = best_candidates(self.exportable_candidates(out), FIXED_WITH_FIELDS if self.fields else FIXED_ROWS)
        return rows | (self.fields.outputs(out.maps, rows["boxes"], rows["labels"]) if self.fields else {})

    def frames(self, outputs: Sequence[str]) -> bool:
        return all(can_be_moved(name.rpartition(".")[2]) for name in outputs)

    def exportable_candidates(self, out: Any) -> Candidates:
        """Override this where `decode` has a step that PyTorch cannot export."""
        return self.decode(out)

    def per_class_weights(self) -> list[str]:
        """Those of the `class_layers` of its heads and branches."""
        parts = [*self.named_children(), *((f"fields.{name}", part) for name, part in self.fields.items())]
        layers = tuple(f"{name}.{layer}." for name, part in parts for layer in getattr(part, "class_layers", ()))
        return [name for name in self.state_dict() if name.startswith(layers)]

    def init_weights(self) -> None:
        super().init_weights()
        for name, part in self.named_modules():
            if name.endswith(".prior_generator") and hasattr(part, "init_weights"):
                part.init_weights()

    def maps(self, inputs: Tensor) -> Sequence[Tensor]:
        maps = self.backbone(inputs)
        return self.neck(maps) if self.neck else maps

    def head_facts(self) -> dict[str, Any]:
        """What a head is told when it is built."""
        last = self.neck or self.backbone
        return {"in_channels": last.out_channels, "strides": last.strides, "box_type": self.box_type}

    def _add_fields(self, specs: Spec | None, about: Spec | None, num_classes: int) -> None:
        self.fields = FieldBranches(specs or {}, about or {}, num_classes=num_classes, **self.head_facts())

    def _fit_anchors(self, object_sizes: Sequence[Sequence[float]]) -> None:
        """Under whichever head they are."""
        for part in self.modules():
            if isinstance(part, YOLOAnchorGenerator):
                part.fit(object_sizes)

    @staticmethod
    def _by_prefix(headline: Any, branches: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """In an exported file, another branch has its name and a dot before each output's."""
        return [("", headline), *((f"{name}.", each) for name, each in branches.items())]


def _sizes(inputs: Tensor, sizes: Tensor | None) -> Tensor:
    """Without `sizes`, the images fill `inputs`."""
    if sizes is not None:
        return sizes
    return torch.stack([inputs.new_full(inputs.shape[:1], inputs.shape[axis]) for axis in (3, 2)], 1)
