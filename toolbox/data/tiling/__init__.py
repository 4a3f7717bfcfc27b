"""Large images as overlapping tiles: for prediction on the fly, or as a new dataset for training."""

from toolbox.data.tiling.dataset import tile_dataset
from toolbox.data.tiling.grid import Tiling
from toolbox.data.tiling.tile import Tile

__all__ = ["Tile", "Tiling", "tile_dataset"]
