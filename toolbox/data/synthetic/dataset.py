"""Scenes written to disk in the layout of a public dataset, so that they are read like any other."""

import glob
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from toolbox.data.synthetic.scene import Shape, class_names, make_scene
from toolbox.errors import InputError, ToolboxError, one_line

SMALLEST_SIDE = 32


def write_scenes(
    folder: str | Path,
    splits: Mapping[str, int],
    *,
    size: tuple[int, int] = (192, 192),
    rotated: bool = False,
    seed: int = 0,
    objects: int | None = None,
) -> Path:
    """Write `splits[name]` scenes of `size` (width, height) for each split, and return the folder.

    The layout is COCO's, or DOTA's when `rotated`. A scene depends only on the seed, its split's name and
    its index, so a longer split begins with a shorter one. Scenes written there before are replaced.
    `objects` puts so many in every scene.
    """
    if min(size) < SMALLEST_SIDE:
        raise InputError(f"Scenes are at least {SMALLEST_SIDE} pixels a side, not {size[0]} x {size[1]}.")
    folder = Path(folder)
    try:
        for split, count in splits.items():
            images = folder / split / "images" if rotated else folder / split
            images.mkdir(parents=True, exist_ok=True)
            # DOTA's layout has no index, so what is left of a longer split would count as part of this one.
            for stale in list((folder / split).rglob(f"{glob.escape(split)}_{'[0-9]' * 5}.*")):
                stale.unlink()
            scenes = {}
            for index in range(count):
                rng = np.random.default_rng([seed, index, *split.encode()])
                name = f"{split}_{index:05d}"
                image, scenes[name] = make_scene(rng, size, rotated, objects)
                Image.fromarray(image).save(images / f"{name}.jpg", quality=95, subsampling=0)
            if rotated:
                _write_dota(folder / split / "labelTxt", scenes)
            else:
                _write_coco(folder / "annotations" / f"instances_{split}.json", scenes, size)
    except OSError as error:
        raise ToolboxError(f"Could not write scenes to {folder}: {one_line(error)}.") from error
    return folder


def _write_dota(folder: Path, scenes: Mapping[str, list[Shape]]) -> None:
    folder.mkdir(exist_ok=True)
    classes = class_names(rotated=True)
    for name, shapes in scenes.items():
        rows = [[*(f"{value:.2f}" for value in shape.corners.flat), classes[shape.label], "0"] for shape in shapes]
        (folder / f"{name}.txt").write_text("".join(" ".join(row) + "\n" for row in rows))


def _write_coco(path: Path, scenes: Mapping[str, list[Shape]], size: tuple[int, int]) -> None:
    images: list[dict] = []
    objects: list[dict] = []
    for image_id, (name, shapes) in enumerate(scenes.items(), 1):
        images.append({"id": image_id, "file_name": f"{name}.jpg", "width": size[0], "height": size[1]})
        for shape in shapes:
            x, y, width, height = np.round([*shape.corners[0], *np.ptp(shape.corners, axis=0)], 2).tolist()
            ids = {"id": len(objects) + 1, "image_id": image_id, "category_id": shape.label + 1}
            objects.append(ids | {"bbox": [x, y, width, height], "area": round(width * height, 2), "iscrowd": 0})
    categories = [{"id": number, "name": name} for number, name in enumerate(class_names(rotated=False), 1)]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
