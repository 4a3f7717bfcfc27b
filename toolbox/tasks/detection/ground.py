"""A detector of georeferenced images sees every one at the resolution that it learnt at."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.facts import Facts
from toolbox.data.headers import for_each_file
from toolbox.data.io.rasters import is_raster
from toolbox.data.io.scenes import open_raster
from toolbox.data.seeding import Draw
from toolbox.data.tiling import Tile, Tiling
from toolbox.data.transforms import Pipeline
from toolbox.errors import InputError
from toolbox.tasks.detection.areas import in_parts

logger = logging.getLogger(__name__)

SAME = 1.05  # the ratio within which resolutions are one
SAME_SCALE = 1.25  # and that which a model takes in its stride
COARSEST = 16  # times the model's


def resolutions(paths: Sequence[str]) -> list[float | None]:
    def of(path: str) -> float | None:
        raster = open_raster(path)
        return raster.georeference.resolution if raster and raster.georeference else None

    return for_each_file(of, paths) if all(map(is_raster, paths)) else [None] * len(paths)


def at_one_resolution(train: Annotations, earlier: Facts) -> tuple[Annotations, Facts]:
    """Resampled to the median, if all are georeferenced. A resumed run keeps what it had, or goes on without."""
    if ("classes" in earlier and "ground" not in earlier) or None in (own := resolutions(train.paths.tolist())):
        return train, {}
    usual = earlier.get("ground", {}).get("resolution") or float(np.quantile(np.array(own), 0.5, method="lower"))
    zooms = [_zoom(each, usual) for each in own]
    if differing := sum(zoom != 1 for zoom in zooms):
        logger.info("%d image(s) are resampled to %.3g m a pixel, as the others are.", differing, usual)
        train = in_parts(
            train, [[Tile((0, 0, w, h), zoom)] for (w, h), zoom in zip(train.sizes.tolist(), zooms, strict=True)]
        )
    size = [int(np.median(side)) for side in (train.sizes.max(1), train.sizes.min(1))]
    return train, {"ground": {"resolution": usual, "size": size}}


def _zoom(own: float | None, usual: float) -> float:
    return 1.0 if own is None or 1 / SAME < own / usual < SAME else own / usual


@dataclass(frozen=True)
class Ground:
    """`facts["ground"]`, and the `pipeline` of prediction."""

    resolution: float
    size: Sequence[int]
    pipeline: Pipeline

    @staticmethod
    def of(facts: Mapping[str, Any], pipeline: Pipeline) -> "Ground | None":
        return Ground(**facts["ground"], pipeline=pipeline) if facts.get("ground") else None

    @property
    def tiling(self) -> Tiling:
        """Square tiles, which the pipeline scales as it does the usual training image."""
        long, short = self.size
        return Tiling(max(round(long * self._scale((long, long)) / self._scale((long, short))), 32))

    def suited(self, tiling: Tiling | None, name: str, size: Sequence[int], resolution: float | None) -> Tiling | None:
        """For an image that would otherwise be predicted in `tiling`, or whole."""
        if resolution is None:
            return tiling
        if (zoom := _zoom(resolution, self.resolution)) > COARSEST:
            raise InputError(
                f"{name}: a pixel is {resolution:.3g} m, and the model learnt at {self.resolution:.3g} m, so its"
                " objects cannot be seen. Give it finer images, or check this one's CRS."
            )
        if tiling is None:
            ratio = self._scale(size) / (zoom * self._scale(self.size))
            if 1 / SAME_SCALE < ratio < SAME_SCALE and max(size) * zoom < SAME_SCALE * self.size[0]:
                return None
        tiling = tiling or self.tiling
        return replace(tiling, scales=[scale * zoom for scale in tiling.scales])

    def _scale(self, size: Sequence[int]) -> float:
        return float(np.sqrt(abs(np.linalg.det(self.pipeline.matrix((size[0], size[1]), Draw(0))))))
