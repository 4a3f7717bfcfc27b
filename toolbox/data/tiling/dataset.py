"""Cuts a dataset of large images into a new dataset of tiles."""

import json
import logging
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats import coco, dota, open_dataset
from toolbox.data.headers import reconcile, require_images
from toolbox.data.io.images import fit_levels, read_image
from toolbox.data.io.levels import Levels
from toolbox.data.splits.marks import content_marks
from toolbox.data.tiling.grid import Tiling
from toolbox.data.tiling.labels import KEPT_FROM, cut_labels
from toolbox.data.tiling.tile import Tile
from toolbox.data.writers.destination import check_destination, filling
from toolbox.errors import InputError
from toolbox.logs import with_progress

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def tile_dataset(
    path: str | os.PathLike[str], out: str | os.PathLike[str], tiling: Tiling
) -> dict[str, dict[str, int]]:
    """Write the tiles and labels of every split under `out`, and where each tile came from in `tiles.json`.

    Returns for each split its `images`, `objects` and `tiles`, and the counts of `cut_labels`.
    """
    dataset, out = open_dataset(path, detailed=True), Path(out).expanduser()
    check_destination(dataset.path, out)
    splits = {name: reconcile(dataset.read_what_is_sound(name), need_images=True) for name in dataset.splits}
    for source in splits.values():
        require_images(source)
    if any("mask" in source.usual_details() for source in splits.values()):
        if any(source.oriented for source in splits.values()):
            logger.warning("The tiles have masks in upright boxes. For rotated boxes, convert the data to dota first.")
        splits = {name: replace(source, oriented=False) for name, source in splits.items()}
    if not any(splits.values()):
        raise InputError(f"{dataset.path} has no images to cut.")

    scenes = _scene_names((image for source in splits.values() for image in source.paths.tolist()), dataset.path)
    levels = fit_levels(scenes)
    summary, origins = {}, {}
    with filling(out) as folder:
        for name, source in splits.items():
            if not len(source):
                logger.warning("%s: split %r has no images and is left out.", dataset.path, name)
                continue
            summary[name], origins[name] = _write_split(source, folder, name, tiling, scenes, levels)
            _report(name, summary[name])
        metadata = {"format_version": FORMAT_VERSION, "tiling": asdict(tiling), "levels": levels, "splits": origins}
        (folder / "tiles.json").write_text(json.dumps(metadata), "utf-8")
    if len(scenes) == 1:
        logger.warning(
            "%s has one image, so validation and training tiles will come from the same scene and scores will be"
            " too high. Add more scenes.",
            dataset.path,
        )
    return summary


def _scene_names(paths: Iterable[str], dataset: Path) -> dict[str, str]:
    """Each image's path from the dataset's folder. A folder that lies further off than beside it gets a number."""
    root = Path(os.path.abspath(dataset.parent if dataset.is_file() else dataset))
    names: dict[str, str] = {}
    far: dict[Path, int] = {}
    for path in paths:
        image = Path(os.path.abspath(path))
        if (image.is_relative_to(root.parent) and len(root.parts) > 2) or image.is_relative_to(root):
            names[path] = Path(os.path.relpath(image, root)).as_posix()
        else:
            names[path] = f"(folder {far.setdefault(image.parent, len(far) + 1)})/{image.name}"
    return names


def _write_split(
    source: Annotations, root: Path, name: str, tiling: Tiling, scenes: Mapping[str, str], levels: Levels | None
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
        dota.write_labels(folder, labels)
        if lost := ", ".join(labels.fields.without({"mask", "keypoints"} - set(source.usual_details()))):
            raise InputError(f"{source.source}: rotated tiles cannot hold {lost}. Train on crops.")
        if labels.fields:
            logger.warning(
                "%s: rotated tiles hold four corners for each object, and no %s.", name, " or ".join(labels.fields)
            )
    else:
        coco.write_labels(f"{folder}.json", labels)

    waiting = iter(files)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for image, tiles in zip(with_progress(source.paths, "Cutting"), grids, strict=True):
            list(pool.map(partial(_write_tile, read_image(image, levels)), tiles, islice(waiting, len(tiles))))

    marks = dict(zip(source.paths, content_marks(source.paths.tolist()), strict=True))
    origins = [
        {"tile": file.relative_to(root).as_posix(), "source": scenes[image], "mark": marks[image]}
        | {**asdict(tile), "size": tile.size}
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
