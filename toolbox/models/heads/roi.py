"""The second stage of an R-CNN: proposals are pooled, then classified and refined by each branch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, call_with, require
from toolbox.models.assigners import Assigner, Assignment, MaxIoUAssigner
from toolbox.models.heads.dense import Candidates
from toolbox.models.heads.roi_branch import Branch, BranchOutput
from toolbox.models.samplers import RandomSampler, Sampler, take
from toolbox.registry import HEADS, ROI_EXTRACTORS
from toolbox.structures import BoxType, Priors, Targets, box_type_of

EXTRACTOR = {"type": "SingleRoIExtractor"}


class Proposals(NamedTuple):
    boxes: Tensor  # [B, P, D]; padding is a unit box
    valid: Tensor  # [B, P]

    @staticmethod
    def among(boxes: Tensor, wanted: Tensor) -> "Proposals":
        """The `wanted` boxes that have an area. Coders divide by every RoI's sides, even where its weight is 0."""
        box_type = box_type_of(boxes)
        valid = wanted & (box_type.sizes(boxes).amin(2) > 0)
        unit = box_type.from_centres(boxes.new_ones(2), boxes.new_ones(2))
        return Proposals(torch.where(valid.unsqueeze(2), boxes, unit), valid)


@HEADS.register_module()
class StandardRoIHead(nn.Module):
    """Two fully connected layers on each RoI, then `branches`: by name, the settings of each `Branch`.

    The first branch of the model's box type gives the detections. The others' go to `Detections.branches`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        box_type: BoxType,
        assigner: Assigner | None = None,
        sampler: Sampler | None = None,
        bbox_roi_extractor: Spec = EXTRACTOR,
        fc_out_channels: int = 1024,
        branches: Mapping[str, Spec] | None = None,
    ) -> None:
        super().__init__()
        require(fc_out_channels > 0, "fc_out_channels is above 0")
        self.assigner = assigner or MaxIoUAssigner(0.5, 0.5, match_low_quality=False)
        self.sampler = sampler or RandomSampler()
        self.extractor = ROI_EXTRACTORS.build(bbox_roi_extractor, in_channels=in_channels, strides=strides)
        self.shared_fcs = nn.ModuleList(
            nn.Linear(width, fc_out_channels) for width in (self.extractor.out_features, fc_out_channels)
        )
        for name, parameter in self.shared_fcs.named_parameters():
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)

        inferred = {"num_classes": num_classes, "in_features": fc_out_channels, "box_type": box_type}
        self.branches = nn.ModuleDict()
        for name, spec in (branches or {"bbox": {}}).items():
            require(isinstance(spec, Mapping | None), f"branches.{name} is a dict, or None to leave it out")
            if spec is not None:
                self.branches[name] = call_with(Branch, spec, f"branches.{name}", **inferred)
        fitting = [name for name, branch in self._branches().items() if branch.box_type is box_type]
        require(fitting, f"one of the branches needs a coder of {box_type.name} boxes, the model's type")
        self.headline = fitting[0]
        self.class_layers = [f"branches.{n}.{layer}" for n, b in self._branches().items() for layer in b.class_layers]

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> dict[str, BranchOutput]:
        features = self.extractor(maps, rois)
        for layer in self.shared_fcs:
            features = layer(features).relu()
        return {name: branch(features, rois) for name, branch in self.branches.items()}

    @torch.no_grad()
    def sample(self, proposals: Proposals, targets: Targets) -> tuple[Tensor, Assignment]:
        """The RoIs [B, S, D] to learn from, and their objects."""
        boxes, valid = proposals
        alike = targets.as_type(box_type_of(boxes))
        if self.sampler.add_gt_as_proposals:
            objects = Proposals.among(alike.boxes, alike.valid)
            boxes, valid = torch.cat([boxes, objects.boxes], 1), torch.cat([valid, objects.valid], 1)
        matches = [self.assigner(_as_priors(own), alike.of_image(image)) for image, own in enumerate(boxes.unbind())]
        places, match = self.sampler(
            Assignment(
                targets,
                torch.cat([match.index for match in matches]),
                torch.cat([match.positive for match in matches]) & valid,
                torch.cat([match.ignored for match in matches]) | ~valid,
            )
        )
        return take(boxes, places), match

    def loss(self, out: Mapping[str, BranchOutput], match: Assignment) -> dict[str, Tensor]:
        """With several branches, each loss ends in its branch's name."""
        return {
            f"{kind}_{name}" if len(out) > 1 else kind: value
            for name, branch in self._branches().items()
            for kind, value in branch.loss(out[name], match).items()
        }

    def decode(self, out: Mapping[str, BranchOutput], valid: Tensor) -> dict[str, Candidates]:
        return {name: branch.decode(out[name], valid) for name, branch in self._branches().items()}

    def _branches(self) -> dict[str, Branch]:
        return dict(self.branches.items())  # type: ignore[arg-type]


def _as_priors(boxes: Tensor) -> Priors:
    """One level, on which a box's stride is an eighth of its size, as for a point's square."""
    box_type = box_type_of(boxes)
    points = torch.cat([box_type.centres(boxes), box_type.areas(boxes).sqrt().unsqueeze(1) / 8], 1)
    return Priors(boxes, points, boxes.new_zeros(len(boxes), dtype=torch.long), (len(boxes),))
