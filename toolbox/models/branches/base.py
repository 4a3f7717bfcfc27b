"""A field is predicted from the features on its box, so it does not matter what found that box."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.models.assigners import Assignment
from toolbox.models.averaging import share_of_total
from toolbox.models.coders.edges import with_edges_moved
from toolbox.models.layers import conv_block
from toolbox.models.samplers import take
from toolbox.models.samplers.disturbed import disturbed_objects
from toolbox.registry import FIELD_BRANCHES, ROI_EXTRACTORS
from toolbox.structures import ROTATED, Detections, Fields, Targets, box_type_of

EXTRACTOR = {"type": "SingleRoIExtractor", "roi_layer": {"output_size": 14, "sampling_ratio": 1}}
GROUP_NORM = {"type": "GN", "num_groups": 4}
SPREADS = (0.01, 0.1)  # of a side: the errors of the boxes that it learns from
BOXES_AT_ONCE = 128


class Looks(NamedTuple):
    """What a branch sees of P boxes."""

    features: Tensor  # [P, C, S, S]: columns along the window's width, and rows along its height
    windows: Tensor  # [P, D]: the boxes with their margin
    labels: Tensor  # [P]


class FieldBranch(nn.Module, ABC):
    """RoIAlign on each box with its `margin`, `num_convs` convolutions, and one that doubles the grid.

    It learns from `num_samples` boxes of each image: a two-stage detector's positive RoIs, or else true boxes
    that are moved at random.
    """

    margin = 0.0

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        roi_extractor: Spec = EXTRACTOR,
        num_convs: int = 3,
        channels: int = 32,
        norm_cfg: Spec | None = GROUP_NORM,
        num_samples: int = 16,
    ) -> None:
        super().__init__()
        require(min(num_convs, channels, num_samples) > 0, "num_convs, channels and num_samples are above 0")
        finest = {"featmap_strides": [min(strides)]} if len(set(in_channels)) > 1 else {}  # as in YOLO's necks
        spec = {**EXTRACTOR, **finest, **roi_extractor}
        self.extractor = ROI_EXTRACTORS.build(spec, in_channels=in_channels, strides=strides)
        (self.side, columns), *others = self.extractor.output_sizes
        require(self.side == columns and not others, "the roi_extractor's output_size is one number")
        self.channels, self.num_samples = channels, num_samples
        widths = [self.extractor.out_features // self.side**2, *[channels] * (num_convs - 1)]
        self.convs = nn.Sequential(*(conv_block(width, channels, 3, norm_cfg=norm_cfg) for width in widths))
        self.upsample = nn.ConvTranspose2d(channels, channels, 2, 2)

    @abstractmethod
    def loss(self, looks: Looks, labelled: Tensor, boxes: Tensor) -> Tensor:
        """[P], from each object's `Field.target` and its true box."""

    @abstractmethod
    def decode(self, looks: Looks) -> Tensor:
        """[P, ...], for `Field.from_output`."""

    def teaches(self, labelled: Tensor) -> Tensor:
        """[B, G]: the objects that there is something to learn from."""
        return labelled.unsqueeze(2).flatten(2)[..., 0].isfinite()

    def forward(self, maps: Sequence[Tensor], boxes: Tensor, labels: Tensor, rows: Any = None) -> Looks:
        """For `boxes` [B, K, D]: all B * K, or those that a function `rows` picks."""
        rows = rows or (lambda values: values.flatten(0, 1))
        if self.margin:
            moves = torch.cat([torch.full_like(boxes[..., :4], self.margin), torch.zeros_like(boxes[..., 4:])], 2)
            boxes = with_edges_moved(boxes, moves)
        pooled = rows(self.extractor(maps, boxes)).unflatten(1, (-1, self.side, self.side))
        return Looks(self.upsample(self.convs(pooled)).relu(), rows(boxes), rows(labels))


class FieldBranches(nn.ModuleDict):
    """`model.fields`: by the name of its field, each branch."""

    def __init__(self, specs: Mapping[str, Spec | None], about: Mapping[str, Any], **facts: Any) -> None:
        super().__init__()
        self.about = about
        for name, spec in specs.items():
            if spec is not None:
                self[name] = FIELD_BRANCHES.build(spec, about=about.get(name, {}), **facts)

    def branches(self) -> dict[str, FieldBranch]:
        return dict(self.items())  # type: ignore[arg-type]

    def loss(
        self, maps: Sequence[Tensor], targets: Targets, sampled: tuple[Tensor, Assignment] | None = None
    ) -> dict[str, Tensor]:
        """`sampled` has a second stage's RoIs and their objects."""
        losses = {}
        for name, branch in self.branches().items():
            wanted = targets.valid & branch.teaches(targets.fields[name])
            if sampled and box_type_of(sampled[0]) is targets.box_type:
                boxes, match = _positive_rois(*sampled, wanted, branch.num_samples)
            else:
                boxes, match = _disturbed(targets, wanted, branch.num_samples)
            positives = match.positives()
            looks = branch(maps, boxes, match.gather(targets.labels), positives.of)
            labelled = positives.of(match.gather(targets.fields[name])).nan_to_num()
            each = branch.loss(looks, labelled, positives.of(match.boxes))
            losses[f"loss_{name}"] = (each * positives.weight).sum() / share_of_total(match.positive.sum())
        return losses

    def outputs(self, maps: Sequence[Tensor], boxes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Each [B, K, ...]."""
        return {
            name: branch.decode(branch(maps, boxes, labels)).unflatten(0, labels.shape)
            for name, branch in self.branches().items()
        }

    def added_to(self, found: Detections, maps: Sequence[Tensor], image: int) -> Detections:
        # One box more, since an image with none still needs fields of the right shape.
        unit = found.box_type.from_centres(found.boxes.new_ones(1, 2), found.boxes.new_ones(1, 2))
        boxes, labels = torch.cat([found.boxes, unit]), torch.cat([found.labels, found.labels.new_zeros(1)])
        own = [level[image : image + 1] for level in maps]
        parts = [
            self.outputs(own, some[None], theirs[None])
            for some, theirs in zip(boxes.split(BOXES_AT_ONCE), labels.split(BOXES_AT_ONCE), strict=True)
        ]
        outputs = {name: torch.cat([part[name][0] for part in parts])[:-1] for name in self}
        return replace(found, fields=Fields(found.fields | Fields.from_outputs(outputs, found.boxes, self.about)))


def _positive_rois(rois: Tensor, match: Assignment, wanted: Tensor, count: int) -> tuple[Tensor, Assignment]:
    usable = match.positive & match.gather(wanted)
    places = (~usable).byte().argsort(dim=1, stable=True)[:, :count]
    return take(rois, places), replace(match, positive=usable).map(lambda values: values.gather(1, places))


def _disturbed(targets: Targets, wanted: Tensor, count: int) -> tuple[Tensor, Assignment]:
    index, boxes = disturbed_objects(targets, wanted, count, SPREADS, by_class=True)
    if targets.box_type is ROTATED:  # a head may write a box in any of its four ways
        quarters = (torch.arange(count, device=index.device) // wanted.sum(1, keepdim=True).clamp(min=1) + index) % 4
        sides = torch.where((quarters % 2 == 1).unsqueeze(2), boxes[..., 2:4].flip(2), boxes[..., 2:4])
        boxes = torch.cat([boxes[..., :2], sides, boxes[..., 4:] + quarters.unsqueeze(2) * torch.pi / 2], 2)
    positive = wanted.gather(1, index)
    return boxes, Assignment(targets, index, positive, ~positive)


def cell_shares(side: int, like: Tensor) -> Tensor:
    """[side * side, 2]: how far each cell's centre is from that of its window, in shares of the sides."""
    steps = (torch.arange(side, device=like.device) + 0.5) / side - 0.5
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2).flatten(0, 1)


def shares_in(boxes: Tensor, places: Tensor) -> Tensor:
    """[P, K, 2]: the inverse of `places_in`, for `places` [P, K, 2] and `boxes` [P, D]."""
    box_type, boxes = box_type_of(boxes), boxes.unsqueeze(1)
    return torch.stack(box_type.offsets(boxes, places), 2) / box_type.sizes(boxes).clamp(min=1e-3)
