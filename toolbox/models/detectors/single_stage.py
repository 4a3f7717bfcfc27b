"""Backbone, neck and one head."""

import logging
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from toolbox.arguments import Spec, call_with, require
from toolbox.models.assigners import Assigner
from toolbox.models.detectors.base import Detector, Outputs
from toolbox.models.detectors.selection import Selection
from toolbox.models.heads.dense import Candidates, DenseHead, run_head
from toolbox.registry import ASSIGNERS, HEADS, MODELS
from toolbox.structures import Batch, Targets

logger = logging.getLogger(__name__)


@MODELS.register_module(name=["SingleStageDetector", "FCOS", "RetinaNet", "YOLOV3", "RTMDet"])
class SingleStageDetector(Detector):
    """A detector of horizontal or rotated boxes that predicts in one pass.

    `fields` has a branch for each field to learn, such as `mask`.
    `classes`, `max_objects`, `object_sizes` and `about_fields` come from the data. So does `learnt_objects`, in a test.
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
        learnt_objects: int | None = None,
        fields: Spec | None = None,
        about_fields: Spec | None = None,
    ) -> None:
        super().__init__(backbone, neck, box_type, data_preprocessor)
        self.head = HEADS.build(
            head,
            num_classes=len(classes),
            **self.head_facts(),
            object_sizes=object_sizes,
            max_objects=max_objects if learnt_objects is None else learnt_objects,
            assigner=call_with(_train_cfg, train_cfg or {}, "model.train_cfg"),
        )
        require(isinstance(self.head, DenseHead), f"{head['type']} cannot be the head. Use one such as RetinaHead")
        self._fit_anchors(object_sizes)
        self._add_fields(fields, about_fields, len(classes))
        self.rows_before_classes = getattr(self.head, "rows_before_classes", 0)
        self.queries = getattr(self.head, "num_queries", 0)
        most = max(max_objects, self.queries)
        if learnt_objects is not None and max_objects > max(learnt_objects, self.queries) and self.queries:
            logger.warning("An image has %d objects, and the model %d queries. --tile finds more.", most, self.queries)
        self.select = call_with(Selection, test_cfg or {}, "model.test_cfg", max_objects=most)

    def outputs(self, inputs: Tensor, sizes: Tensor, targets: Targets | None = None) -> Outputs:
        maps = self.maps(inputs)
        return Outputs(maps, run_head(self.head, maps, sizes, targets), sizes)

    def raw(self, out: Outputs) -> Any:
        return out.out

    def loss(self, out: Outputs, targets: Targets) -> dict[str, Tensor]:
        return self.head.loss(out.out, targets) | self.fields.loss(out.maps, targets)

    def decode(self, out: Outputs) -> Candidates:
        return self.head.decode(out.out)

    def prediction_settings(self) -> dict[str, Any]:
        return super().prediction_settings() | ({"queries": self.queries} if self.queries else {})

    def logits(self, batch: Batch) -> Tensor | None:
        return getattr(self(**self.data_preprocessor(batch)), "logits", None)


def _train_cfg(assigner: Spec | None = None) -> Assigner | None:
    return ASSIGNERS.build(assigner) if assigner else None
