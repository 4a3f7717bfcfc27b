"""Backbone, neck, a head that proposes regions, and a head that looks at each of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from toolbox.arguments import Spec, call_with, check_kind, require, with_places
from toolbox.errors import InputError, did_you_mean
from toolbox.models.detectors.base import Detector, Outputs
from toolbox.models.detectors.padded_selection import padded_proposals
from toolbox.models.detectors.proposals import ProposalSelection
from toolbox.models.detectors.selection import Selection
from toolbox.models.heads import Candidates
from toolbox.models.heads.roi import Proposals
from toolbox.registry import ASSIGNERS, HEADS, MODELS, SAMPLERS
from toolbox.structures import Batch, Detections, Targets
from toolbox.structures.cut import Cut

SURE = 0.3  # the score from which a detection counts towards how crowded its image is


@MODELS.register_module(name=["TwoStageDetector", "FasterRCNN", "MaskRCNN"])
class TwoStageDetector(Detector):
    """Faster R-CNN and its rotated kin. The heads' coders decide which stage predicts which type of box.

    `train_cfg` holds `rpn` and `rcnn`, each with an `assigner` and a `sampler`, and `rpn_proposal`.
    `test_cfg` holds `rpn`, `rcnn`, and under `branches` a branch's own `nms` and `max_per_img`.
    `fields` has a branch for each field to learn, from the positive RoIs. With one for `mask`, this is Mask R-CNN.
    """

    def __init__(
        self,
        backbone: Spec,
        rpn_head: Spec,
        roi_head: Spec,
        classes: Sequence[str],
        neck: Spec | None = None,
        box_type: str = "horizontal",
        data_preprocessor: Spec | None = None,
        train_cfg: Spec | None = None,
        test_cfg: Spec | None = None,
        max_objects: int = 0,
        object_sizes: Sequence[Sequence[float]] = (),
        fields: Spec | None = None,
        about_fields: Spec | None = None,
    ) -> None:
        super().__init__(backbone, neck, box_type, data_preprocessor)
        facts = self.head_facts() | {"object_sizes": object_sizes}

        rpn, rcnn, training_proposals = call_with(_train_cfg, train_cfg or {}, "model.train_cfg")
        self.rpn_head = HEADS.build(rpn_head, **facts, **rpn)
        self.roi_head = HEADS.build(roi_head, **facts, **rcnn, num_classes=len(classes))
        require(hasattr(self.roi_head, "branches"), f"{roi_head['type']} cannot be the roi_head. Use StandardRoIHead")
        self._fit_anchors(object_sizes)
        self._add_fields(fields, about_fields, len(classes))
        self.propose_to_learn = call_with(ProposalSelection, training_proposals, max_objects=max_objects)
        self.propose, selections = call_with(
            _test_cfg, test_cfg or {}, "model.test_cfg", names=list(self.roi_head.branches), max_objects=max_objects
        )
        self.select, self.branch_selections = selections.pop(self.roi_head.headline), selections

    def outputs(self, inputs: Tensor, sizes: Tensor, targets: Targets | None = None) -> Outputs:
        """The second stage looks at other regions for the loss than for the candidates, so it runs in those."""
        maps = self.maps(inputs)
        return Outputs(maps, self.rpn_head(maps), sizes)

    def loss(self, out: Outputs, targets: Targets) -> dict[str, Tensor]:
        rois, match = self.roi_head.sample(self._proposals(out, self.propose_to_learn), targets)
        boxes = self.rpn_head.loss(out.out, targets) | self.roi_head.loss(self.roi_head(out.maps, rois), match)
        return boxes | self.fields.loss(out.maps, targets, (rois, match))

    def decode(self, out: Outputs) -> Candidates:
        return self._second_stage(out, self._proposals(out, self.propose))

    raw = decode

    def detect(self, inputs: Tensor, sizes: Tensor, cut: Cut | None = None) -> list[Detections]:
        """Where nothing may be dropped, an image with more objects than the proposals allow for gets more of them."""
        found = super().detect(inputs, sizes, cut)
        for image in range(len(found)) if cut and not cut.capped else ():
            propose, own = self.propose, slice(image, image + 1)
            while (more := propose.for_objects(int((found[image].scores > SURE).sum()))) is not propose:
                propose, first = more, self.outputs(inputs[own], sizes[own])
                candidates = self._second_stage(first, self._proposals(first, more))
                (found[image],) = self._with_fields(self.finish(candidates, sizes[own], cut), first)
        return found

    def exportable_candidates(self, out: Outputs) -> Candidates:
        proposed = self.rpn_head.decode(out.out, self.propose.nms_pre)
        return self._second_stage(out, padded_proposals(proposed, self.propose, out.sizes))

    def logits(self, batch: Batch) -> Tensor | None:
        first = self.outputs(**self.data_preprocessor(batch))
        return self.roi_head(first.maps, self._proposals(first, self.propose).boxes)[self.roi_head.headline].logits

    def _proposals(self, first: Outputs, selection: ProposalSelection) -> Proposals:
        with torch.no_grad():
            return selection(self.rpn_head.decode(first.out, selection.nms_pre), first.sizes)

    def _second_stage(self, first: Outputs, proposals: Proposals) -> Candidates:
        branches = self.roi_head.decode(self.roi_head(first.maps, proposals.boxes), proposals.valid)
        return branches.pop(self.roi_head.headline)._replace(branches=branches)


def _train_cfg(
    rpn: Spec | None = None, rcnn: Spec | None = None, rpn_proposal: Spec | None = None
) -> tuple[dict[str, Any], dict[str, Any], Spec]:
    return call_with(_stage, rpn or {}), call_with(_stage, rcnn or {}), rpn_proposal or {"nms_pre": 2000}


def _stage(assigner: Spec | None = None, sampler: Spec | None = None) -> dict[str, Any]:
    return {"assigner": assigner and ASSIGNERS.build(assigner), "sampler": sampler and SAMPLERS.build(sampler)}


def _test_cfg(
    names: Sequence[str],
    max_objects: int,
    rpn: Spec | None = None,
    rcnn: Spec | None = None,
    branches: Mapping[str, Spec] | None = None,
) -> tuple[ProposalSelection, dict[str, Selection]]:
    selections = {name: call_with(Selection, rcnn or {}, max_objects=max_objects) for name in names}
    for name, changes in (branches or {}).items():
        place = f"model.test_cfg.branches.{name}"
        if changes is None:  # left out, as its branch may be
            continue
        check_kind(changes, Spec, place)
        if name not in names:
            hint = did_you_mean(name, names) or " To leave a branch out, set it to None here too."
            raise InputError(f"{place}: the RoI head's branches are {', '.join(names)}.{hint}")
        call_with(_branch_test_cfg, changes, place)
        selections[name] = call_with(
            Selection, with_places({**(rcnn or {}), **changes}, place), max_objects=max_objects
        )
    return call_with(ProposalSelection, rpn or {}, max_objects=max_objects), selections


def _branch_test_cfg(nms: Spec | None = None, max_per_img: int | None = None) -> None:
    """The keys that a branch may change. The score threshold is the same for all."""
