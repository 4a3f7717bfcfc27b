"""Times reading a scene's tiles for a model, beside a bare rasterio loop over the same windows."""

import argparse
import statistics
import time

import numpy as np
import rasterio

from toolbox.data.io.scenes import fit_bands, open_image
from toolbox.data.tiling import Tiling
from toolbox.memory import keep_freed_memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", help="georeferenced rasters")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    keep_freed_memory()  # as `tbx predict` does
    for path in options.scenes:
        scale = fit_bands([path], [np.zeros((0, 2))], None)
        tiles = Tiling(1024).tiles(open_image(path, scale).raster.size)

        def ours(path=path, scale=scale, tiles=tiles):
            scene = open_image(path, scale)
            for tile in tiles:
                tile.read(scene)

        def bare(path=path, tiles=tiles):
            with rasterio.Env(GDAL_CACHEMAX=2**29), rasterio.open(path) as file:
                for x1, y1, x2, y2 in (tile.window for tile in tiles):
                    file.read(window=((y1, y2), (x1, x2)))

        times = {ours: [], bare: []}
        for _ in range(options.rounds):
            for work, own in times.items():
                started = time.perf_counter()
                work()
                own.append(time.perf_counter() - started)
        ours_took, bare_took = map(statistics.median, times.values())
        print(f"{path}: {len(tiles)} windows in {ours_took:.2f} s, at {bare_took / ours_took:.2f} of rasterio's speed")


if __name__ == "__main__":
    main()
