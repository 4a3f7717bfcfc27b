"""Cuts a dataset of large images into a new dataset of tiles."""

import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rich.console import Console
from rich.progress import track

from toolbox.data.annotations import Annotations
from toolbox.data.formats import coco, dota, open_dataset
from toolbox.data.headers import reconcile, require_images
from toolbox.data.images import read_image
from toolbox.data.tiling.grid import Tiling
from toolbox.data.tiling.labels import KEPT_FROM, cut_labels
from toolbox.data.tiling.tile import Tile
from toolbox.data.writers.destination import check_destination, filling
from toolbox.errors import InputError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def tile_dataset(
    path: str | os.PathLike[str], out: str | os.PathLike[str], tiling: Tiling
) -> dict[str, dict[str, int]]:
    """Write the tiles and labels of every split under `out`, and where each tile came from in `tiles.json`.

    Returns for each split its `images`, `objects` and `tiles`, and the counts of `cut_labels`.
    """
    dataset, out = open_dataset(path), Path(out).expanduser()
    check_destination(dataset.path, out)
    splits = {name: reconcile(dataset.read(name), need_images=True) for name in dataset.splits}
    for source in splits.values():
        require_images(source)
    if not any(splits.values()):
        raise InputError(f"{dataset.path} has no images to cut.")

    summary, origins = {}, {}
    with filling(out) as folder:
        for name, source in splits.items():
            if not len(source):
                logger.warning("%s: split %r has no images and is left out.", dataset.path, name)
                continue
            summary[name], origins[name] = _write_split(source, folder, name, tiling)
            _report(name, summary[name])
        metadata = {"format_version": FORMAT_VERSION, "tiling": asdict(tiling), "splits": origins}
        (folder / "tiles.json").write_text(json.dumps(metadata), "utf-8")
    if len(summary) == 1:
        logger.warning(
            "%s has one split. Tiles held out from it for validation would overlap the training tiles,"
            " so divide the large images into train and val before cutting them.",
            dataset.path,
        )
    return summary


def _write_split(
    source: Annotations, root: Path, name: str, tiling: Tiling
) -> tuple[dict[str, int], list[dict[str, Any]]]:
    """Returns the split's counts, and each tile's origin."""
    folder = root.joinpath(*(part for part in Path(name.lstrip("/")).parts if part != ".."))
    (folder / "images").mkdir(parents=True)
    grids = [tiling.tiles(size) for size in source.sizes]
    cuts = [(image, tile) for image, tiles in zip(source.paths, grids, strict=True) for tile in tiles]
    # The number alone tells tiles apart. The stem is there for people.
    files = [folder / "images" / f"{Path(cut[0]).stem[:60]}-{n:06}.png" for n, cut in enumerate(cuts, 1)]

    labels, fates = cut_labels(source, grids, [str(file) for file in files])
    if source.oriented:
        dota.Dota.write(folder, labels)
    else:
        coco.write_labels(f"{folder}.json", labels)

    console, waiting = Console(stderr=True), iter(files)
    images = track(source.paths, "Cutting", console=console, transient=True, disable=not console.is_terminal)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for image, tiles in zip(images, grids, strict=True):
            list(pool.map(partial(_write_tile, read_image(image)), tiles, islice(waiting, len(tiles))))

    origins = [
        {"tile": file.relative_to(root).as_posix(), "source": image, **asdict(tile), "size": tile.size}
        for file, (image, tile) in zip(files, cuts, strict=True)
    ]
    return {"images": len(source), "objects": len(source.labels), "tiles": len(files), **fates}, origins


def _write_tile(image: np.ndarray, tile: Tile, file: Path) -> None:
    file.write_bytes(cv2.imencode(".png", cv2.cvtColor(tile.cut(image), cv2.COLOR_RGB2BGR))[1].tobytes())


def _report(name: str, counts: dict[str, int]) -> None:
    logger.info(
        "%(name)s: %(images)d image(s) with %(objects)d object(s) became %(tiles)d tile(s)."
        " Pieces of objects: %(kept)d kept, %(difficult)d marked difficult, %(dropped)d dropped.",
        {"name": name, **counts},
    )
    if counts["never_kept"]:
        logger.warning(
            "%s: no tile holds %.0f%% of %d object(s), so they will not be learnt from."
            " Raise --overlap or --size, or add a smaller scale with --scales.",
            *(name, 100 * KEPT_FROM, counts["never_kept"]),
        )
