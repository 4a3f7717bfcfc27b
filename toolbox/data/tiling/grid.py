"""How a large image is divided, and put together again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from toolbox.arguments import require
from toolbox.data.tiling.merging import merge_detections
from toolbox.data.tiling.tile import Tile
from toolbox.structures import Detections


@dataclass(frozen=True)
class Tiling:
    """Tiles of `size` pixels a side that share `overlap` pixels, over the image at each of `scales`.

    The overlap defaults to 200 in 1024. Detections from two tiles are one object when they agree by more
    than `merge_iou` where both tiles see them: by default 0.5 for horizontal boxes and 0.3 for rotated ones.
    """

    size: int
    overlap: int | None = None
    scales: Sequence[float] = (1.0,)
    merge_iou: float | None = None

    def __post_init__(self) -> None:
        size, scales = self.size, tuple(map(float, self.scales))
        overlap = round(size * 200 / 1024) if self.overlap is None else self.overlap
        require(size > 0, f"the tile size must be positive, not {size}")
        require(0 <= overlap < size, f"overlap must be from 0 to {size - 1} for tiles of {size}, not {overlap}")
        require(
            scales and all(0 < scale < math.inf for scale in scales) and len(set(scales)) == len(scales),
            f"scales must be one or more different positive numbers, not {list(scales)}",
        )
        require(
            self.merge_iou is None or 0 <= self.merge_iou < 1,
            f"merge_iou must be at least 0 and below 1, not {self.merge_iou}",
        )
        object.__setattr__(self, "overlap", overlap)
        object.__setattr__(self, "scales", scales)

    def tiles(self, image_size: tuple[int, int]) -> list[Tile]:
        """For an image of (width, height): by scale, row and column. None reaches past the image."""
        width, height = map(int, image_size)
        return [
            Tile((x1, y1, x2, y2), scale)
            for scale in self.scales
            for y1, y2 in self._spans(height, scale)
            for x1, x2 in self._spans(width, scale)
        ]

    def merge(self, tiles: Sequence[Tile], detections: Sequence[Detections], image_size: tuple[int, int]) -> Detections:
        """Each object once, best first, from each tile's detections in the pixels of `tile.cut(image)`."""
        branches = {
            name: self.merge(tiles, [found.branches[name] for found in detections], image_size)
            for name in detections[0].branches
        }
        alone = [replace(found, branches={}) for found in detections]
        return replace(merge_detections(tiles, alone, image_size, self.merge_iou), branches=branches)

    def _spans(self, length: int, scale: float) -> list[tuple[int, int]]:
        """Along one side of the unscaled image. The last tile moves back to end at the border."""
        side = min(max(int(self.size / scale), 1), length)
        step = max(int((self.size - (self.overlap or 0)) / scale), 1)
        return [(start, start + side) for start in (*range(0, length - side, step), length - side)]
