"""Anchors and points on a regular grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from toolbox.arguments import require
from toolbox.registry import PRIORS
from toolbox.structures import ROTATED, BoxType, Priors


class PriorGenerator:
    """Repeats `shapes`, each a width and height in strides and an angle, at every cell of every level."""

    CACHED_SIZES = 32

    def __init__(
        self,
        strides: Sequence[int],
        box_type: BoxType,
        shapes: Sequence[tuple[float, float, float]],
        offset: float,
    ) -> None:
        self.strides, self.box_type, self.shapes, self.offset = (
            tuple(strides),
            box_type,
            tuple(shapes),
            offset,
        )
        self._cache: dict[tuple[object, ...], Priors] = {}

    @property
    def per_cell(self) -> int:
        return len(self.shapes)

    def __call__(self, maps: Sequence[Tensor]) -> Priors:
        if torch.compiler.is_exporting():  # the graph must serve any size
            return self._generate([(x.shape[2], x.shape[3]) for x in maps], maps[0].device)
        sizes, device = [(int(x.shape[2]), int(x.shape[3])) for x in maps], maps[0].device
        key = (device, *sizes)
        priors = self._cache.pop(key, None) or self._generate(sizes, device)
        self._cache[key] = priors
        if len(self._cache) > self.CACHED_SIZES:
            del self._cache[next(iter(self._cache))]
        return priors

    # Tensors made while predicting must also serve in a later training step.
    @torch.inference_mode(False)
    def _generate(self, sizes: Sequence[tuple[int, int]], device: torch.device) -> Priors:
        points = []
        for (height, width), stride in zip(sizes, self.strides, strict=True):
            rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            cells = torch.stack([columns + self.offset, rows + self.offset, torch.ones(height, width)], -1)
            points.append((cells.flatten(0, 1) * stride).repeat_interleave(self.per_cell, 0))
        counts = tuple(level.shape[0] for level in points)
        levels = torch.cat([torch.full((count,), level) for level, count in enumerate(counts)])
        flat = torch.cat(points)
        shapes = torch.tensor(self.shapes).repeat(sum(height * width for height, width in sizes), 1)
        boxes = self.box_type.from_centres(flat[:, :2], shapes[:, :2] * flat[:, 2:])
        if self.box_type is ROTATED:
            boxes = torch.cat([boxes[:, :4], shapes[:, 2:]], 1)
        return Priors(boxes.to(device), flat.to(device), levels.to(device), counts)


@PRIORS.register_module()
class AnchorGenerator(PriorGenerator):
    """Anchors of every angle (in degrees, for rotated boxes), ratio (height over width) and scale.

    The scales, in strides, start at `octave_base_scale` and take `scales_per_octave` steps to double.
    """

    def __init__(
        self,
        strides: Sequence[int],
        box_type: BoxType,
        octave_base_scale: float = 4,
        scales_per_octave: int = 3,
        ratios: Sequence[float] = (0.5, 1.0, 2.0),
        angles: Sequence[float] = (0,),
        center_offset: float = 0.0,
    ) -> None:
        require(ratios and min(*ratios, octave_base_scale, scales_per_octave) > 0, "ratios and scales are above 0")
        require(angles and (box_type is ROTATED or not any(angles)), "angles need model.box_type='rotated'")
        scales = [octave_base_scale * 2 ** (step / scales_per_octave) for step in range(scales_per_octave)]
        shapes = [
            (scale / math.sqrt(ratio), scale * math.sqrt(ratio), math.radians(angle))
            for angle in angles
            for ratio in ratios
            for scale in scales
        ]
        super().__init__(strides, box_type, shapes, center_offset)


@PRIORS.register_module()
class MlvlPointGenerator(PriorGenerator):
    """One point at the centre of each cell. To assigners that compare boxes it is a square of 8 strides."""

    def __init__(self, strides: Sequence[int], box_type: BoxType, offset: float = 0.5) -> None:
        super().__init__(strides, box_type, [(8.0, 8.0, 0.0)], offset)
