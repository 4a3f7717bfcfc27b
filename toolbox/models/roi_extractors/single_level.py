"""RoIAlign from the pyramid level that suits each proposal's size (Lin et al., 2017)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec, call_with, require
from toolbox.ops import roi_align_rotated
from toolbox.registry import ROI_EXTRACTORS
from toolbox.structures import HORIZONTAL, ROTATED, box_type_of


@ROI_EXTRACTORS.register_module(name=["SingleRoIExtractor", "RotatedSingleRoIExtractor"])
class SingleRoIExtractor(nn.Module):
    """Pools horizontal or rotated proposals, each from one of the maps with `featmap_strides` (by default, all).

    The finest map takes proposals whose side is under twice `finest_scale`, and each next map those twice as
    large. `roi_layer` holds `sampling_ratio` and `output_size`: a number, or a list of (rows, columns) whose
    features are joined.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        roi_layer: Spec | None = None,
        featmap_strides: Sequence[int] | None = None,
        finest_scale: float = 56,
    ) -> None:
        super().__init__()
        self.strides = sorted(featmap_strides or strides)
        require(set(self.strides) <= set(strides), f"featmap_strides are among the maps' strides, {tuple(strides)}")
        require(finest_scale > 0, "finest_scale is above 0")
        self.levels = [list(strides).index(stride) for stride in self.strides]
        widths = {in_channels[level] for level in self.levels}
        require(len(widths) == 1, f"RoIs need maps of one width, not {tuple(in_channels)}. Add a neck")
        self.finest_scale = finest_scale
        self.output_sizes, self.sampling_ratio = call_with(_roi_layer, roi_layer or {}, "roi_layer")
        self.out_features = widths.pop() * sum(rows * columns for rows, columns in self.output_sizes)

    def forward(self, maps: Sequence[Tensor], proposals: Tensor) -> Tensor:
        """Proposals [B, P, D] -> [B, P, out_features]"""
        images, count, _ = proposals.shape
        boxes = proposals.flatten(0, 1)
        owners = torch.arange(images * count, device=boxes.device).floor_divide(count)
        rois = torch.cat([owners.unsqueeze(1).to(boxes.dtype), boxes], 1)
        levels = self.level_of(boxes)
        pool = self.pool_sorted if boxes.device.type == "cpu" else self.pool_masked
        return pool([maps[level] for level in self.levels], rois, levels).unflatten(0, (images, count))

    def level_of(self, boxes: Tensor) -> Tensor:
        """Which of the maps in use each box is pooled from."""
        sides = box_type_of(boxes).areas(boxes).sqrt()
        return (sides / self.finest_scale + 1e-6).log2().nan_to_num().floor().clamp(0, len(self.levels) - 1).long()

    def pool_sorted(self, maps: Sequence[Tensor], rois: Tensor, levels: Tensor) -> Tensor:
        """Each map pools its own RoIs. One with none is still asked, so that its layers get a gradient."""
        members = [(levels == level).nonzero()[:, 0] for level in range(len(maps))]
        pooled = [self._pool(x, rois[own], stride) for x, own, stride in zip(maps, members, self.strides, strict=True)]
        return torch.cat(pooled).index_select(0, torch.cat(members).argsort())

    def pool_masked(self, maps: Sequence[Tensor], rois: Tensor, levels: Tensor) -> Tensor:
        """The same without counting each map's RoIs, for which an accelerator would have to stop."""
        total = None
        for level, (x, stride) in enumerate(zip(maps, self.strides, strict=True)):
            own = (levels == level).unsqueeze(1)
            pooled = self._pool(x, rois * own, stride) * own  # an empty RoI takes few samples
            total = pooled if total is None else total + pooled
        assert total is not None
        return total

    def _pool(self, features: Tensor, rois: Tensor, stride: int) -> Tensor:
        owners, boxes = rois.split([1, rois.shape[1] - 1], 1)
        # The repeatable form of torchvision's gives the empty RoIs of `pool_masked` gradients that are NaN.
        if box_type_of(boxes) is HORIZONTAL and not (rois.is_cpu or torch.are_deterministic_algorithms_enabled()):
            from torchvision.ops import roi_align

            pooled = [roi_align(features, rois, s, 1 / stride, self.sampling_ratio, True) for s in self.output_sizes]
        else:  # on a CPU, ours is the faster one for upright boxes too
            rois = torch.cat([owners, ROTATED.convert(boxes)], 1)
            pooled = [roi_align_rotated(features, rois, s, 1 / stride, self.sampling_ratio) for s in self.output_sizes]
        return torch.cat([x.flatten(1) for x in pooled], 1)


def _roi_layer(
    output_size: int | Sequence[Sequence[int]] = 7,
    sampling_ratio: int = 2,
    type: Literal["RoIAlign", "RoIAlignRotated"] = "RoIAlign",
) -> tuple[list[tuple[int, int]], int]:
    sizes = [(output_size,) * 2] if isinstance(output_size, int) else output_size
    fitting = sizes and all(len(size) == 2 and min(size) > 0 for size in sizes)
    require(fitting, "output_size is a number above 0, or a list of (rows, columns)")
    require(sampling_ratio >= 0, "sampling_ratio is 0 or more")
    return [(rows, columns) for rows, columns in sizes], sampling_ratio
