"""COCO JSON (Lin et al., 2014)."""

import json
import logging
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats.base import Format, files_at
from toolbox.data.formats.coco_details import category_keys, detail_fields
from toolbox.data.formats.coco_json import Table, read_details, read_sections
from toolbox.data.formats.coco_shapes import is_run_lengths, read_shapes
from toolbox.data.formats.json_files import fields_of, json_content
from toolbox.data.formats.outlines import repair_outlines
from toolbox.data.formats.parsing import flag, name_from, peek, string_array, write_text
from toolbox.data.formats.per_split import image_paths, name_splits, split_word
from toolbox.data.limits import MAX_CLASSES, MAX_COORDINATE
from toolbox.errors import InputError, first_few
from toolbox.registry import FORMATS
from toolbox.structures import Fields

logger = logging.getLogger(__name__)

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_OTHER_FORMATS = re.compile(r'"(shapes|imageData|imagePath|coordinates)"\s*:')


@FORMATS.register_module(name="coco")
class Coco(Format):
    """COCO: a JSON file per split, with horizontal boxes, masks, keypoints, crowds and a list of classes."""

    name = "coco"
    richness = 15
    lists_classes = True

    @classmethod
    def detect(cls, path: Path) -> Self | None:
        if not path.is_dir():
            # Any JSON that no other format claims, so that reading it says what it lacks.
            unclaimed = path.suffix.lower() == ".json" and not _OTHER_FORMATS.search(peek(path))
            return cls(path, *name_splits(path, [path])) if unclaimed or _looks_like_labels(path) else None
        named = (folder / name for folder, names in files_at(path) for name in names if name.lower().endswith(".json"))
        files = list(filter(_looks_like_labels, named))
        files = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
        return cls(path, *name_splits(path, files)) if files else None

    def read(self, split: str) -> Annotations:
        file: Path = self.splits[split]
        images, objects, categories, mode = read_sections(file)

        image_ids = images.distinct_ids()
        owners = objects.positions("image_id", image_ids)
        if (orphans := np.flatnonzero(owners < 0)).size:
            if len(orphans) == len(owners):
                raise InputError(f"{objects.place(0, 'image_id')}: no annotation's image is in 'images'.")
            logger.warning(
                "%s: dropped %d annotation(s) whose image_id is not in 'images': %s.",
                *(file, len(orphans), first_few(dict.fromkeys(objects.rows[i].image_id for i in orphans))),
            )
        order = np.argsort(owners, kind="stable")[len(orphans) :]

        classes, labels = _classes(categories, objects)
        sizes = np.stack([images.numbers(side, 0) for side in ("width", "height")], 1).clip(0, MAX_COORDINATE)
        details = cache(partial(read_details, file))
        masks = cache(lambda: details().column("segmentation"))
        # The last row serves the objects without an image.
        their_sizes = np.vstack([sizes, [np.nan, np.nan]])[owners]
        shapes, fields = read_shapes(objects, mode, their_sizes, masks), fields_of(objects.rows, file)
        if self.detailed:
            kinds = objects.positions("category_id", categories.ids("id"))
            fields |= detail_fields(details(), categories, kinds, their_sizes, shapes.corners)
        difficult = objects.flags("difficult") | objects.flags("ignore") | _marked(objects, ("difficult", "ignore"))
        numbered = all(isinstance(each, int) for each in image_ids)
        annotations = Annotations(
            source=file,
            format=self.name,
            split=split,
            classes=tuple(classes),
            category_ids=tuple(classes.values()),
            oriented=shapes.oriented,
            voc_metrics=False,
            paths=string_array(image_paths(file, images.each("file_name", name_from)), file),
            image_ids=np.array(image_ids, np.int64) if numbered else string_array([*map(str, image_ids)], file),
            sizes=sizes.round().astype(np.int64),
            offsets=np.searchsorted(owners[order], np.arange(len(image_ids) + 1)),
            corners=shapes.corners[order],
            labels=labels[order],
            crowd=_crowds(objects, masks)[order],
            difficult=difficult[order],
            areas=objects.numbers("area", np.nan)[order],
            polygons=None if shapes.polygons is None else shapes.polygons[order],
            fields=fields.take(order),
        )
        return _possible_areas(repair_outlines(annotations))


def _looks_like_labels(file: Path) -> bool:
    """Without parsing, which takes seconds. Two keys suffice, so that a file cut short is reported."""
    start = peek(file).lstrip()
    if not start.startswith("{"):
        return not start and split_word(file) is not None  # what a failed export leaves
    try:
        data = json_content(file)
    except InputError:  # reading will say so, if these are labels
        data = start.encode()
    found = (key for key in (b'"images"', b'"file_name"', b'"annotations"', b'"categories"') if data.find(key) >= 0)
    return next(found, None) is not None and next(found, None) is not None


def _marked(objects: Table, keys: tuple[str, ...]) -> np.ndarray:
    """[M]: whether any of these attributes is ticked."""
    marked = np.zeros(len(objects.rows), bool)
    for key in keys if any(objects.column("attributes")) else ():
        for index, value in objects.attribute(key).items():
            marked[index] |= flag(value, objects.place(index, f"attributes.{key}"))
    return marked


def _crowds(objects: Table, masks: Callable[[], list[Any]]) -> np.ndarray:
    """[M]. COCO stores crowds as run lengths, so some tools set `iscrowd` on whatever they store that way.

    CVAT does, and gives every object the attribute `occluded`. The others show in a file of nothing but crowds.
    """
    spellings = ("iscrowd", "isCrowd", "is_crowd", "crowd")
    crowd = np.any([objects.flags(key) for key in spellings], 0)
    everything, singles = crowd.all(), 0
    for index in np.flatnonzero(crowd).tolist():
        attributes = objects.rows[index].attributes
        of_cvat = isinstance(attributes, dict) and "occluded" in attributes
        if (everything or of_cvat) and is_run_lengths(masks()[index]):
            crowd[index], singles = False, singles + 1
    if singles:
        logger.info(
            "%s: %d mask(s) have `iscrowd` only for how they are stored, and are objects.", objects.name, singles
        )
    return crowd | _marked(objects, spellings)


def _possible_areas(annotations: Annotations) -> Annotations:
    """An area that no object in its box can have, such as 0 or the image's, says nothing."""
    low, high = annotations.bounds
    width, height = (high - low).T
    areas = annotations.areas
    impossible = (areas > (width + 2) * (height + 2)) | (areas < 0) | ((areas <= 1) & (np.minimum(width, height) > 8))
    if not impossible.any():
        return annotations
    logger.warning(
        "%s: %d object(s) state an area that does not suit their box, so the box's own is used, in %s.",
        annotations.source,
        impossible.sum(),
        first_few(map(os.path.basename, annotations.paths[np.unique(annotations.owners[impossible])])),
    )
    return replace(annotations, areas=np.where(impossible, np.nan, areas))


def _classes(categories: Table, objects: Table) -> tuple[dict[str, int], np.ndarray]:
    """Each class name's category id, in the file's order, and each object's label."""
    if len(categories.rows) > MAX_CLASSES:
        raise InputError(f"{categories.name}: over the limit of {MAX_CLASSES:,} classes. Export the labels again.")
    ids, names = categories.distinct_ids(), categories.each("name", name_from)
    positions = objects.positions("category_id", ids)
    if (unknown := np.flatnonzero(positions < 0)).size:
        raise InputError(
            f"{objects.place(unknown[0], 'category_id')}: {objects.rows[unknown[0]].category_id!r} is not"
            f" among the ids in 'categories' ({first_few(ids)}). {len(unknown)} annotation(s) need mending."
        )
    numbers = [each for each in ids if isinstance(each, int)]
    if len(numbers) < len(ids):
        numbers = list(range(1, len(ids) + 1))
    # Roboflow lists an empty parent class, which may have the name of a real one.
    counts = np.bincount(positions, minlength=len(ids))
    classes: dict[str, int] = {}
    used: set[str] = set()
    for name, category_id, count in zip(names, numbers, counts, strict=True):
        if count and name in used:
            logger.warning("%s: %r is listed twice, so %d object(s) join the first.", categories.name, name, count)
        elif count or name not in classes:
            classes[name] = category_id
            used |= {name} if count else set()
    labels = {name: label for label, name in enumerate(classes)}
    return classes, np.array([labels[name] for name in names], np.int64)[positions]


def write_labels(path: str | os.PathLike[str], annotations: Annotations, info: str = "") -> None:
    """Write one COCO file, with image names relative to its folder and a `difficult` key where set.

    A quadrilateral becomes the horizontal box around it. `info` describes the labels.
    """
    path = Path(os.path.abspath(path))
    if annotations.oriented:
        logger.warning("%s: %d rotated box(es) are written as horizontal ones.", path, len(annotations.labels))
    low, high = annotations.bounds
    extents = high - low
    image_ids = annotations.image_ids.tolist()
    names = [Path(os.path.relpath(image, path.parent)).as_posix() for image in annotations.paths]
    images = [
        {"id": image_id, "file_name": name, "width": width, "height": height}
        for image_id, name, (width, height) in zip(image_ids, names, annotations.sizes.tolist(), strict=True)
    ]
    columns = (
        annotations.owners,
        annotations.labels,
        np.concatenate([low, extents], 1).round(9),  # or x + width - x would have 17 digits
        np.where(np.isnan(annotations.areas), extents.prod(1), annotations.areas),
        annotations.crowd,
        annotations.difficult,
    )
    fields = Fields(annotations.fields)
    if "mask" in fields:
        fields["mask"] = fields["mask"].in_images(annotations.sizes[annotations.owners])
    rows = fields.to_json(len(annotations.labels), coco=True)
    points = category_keys(fields["keypoints"].skeleton) if "keypoints" in fields else {}
    objects = [
        {
            "id": index,  # from 1, since pycocotools takes 0 for no match
            "image_id": image_ids[owner],
            "category_id": annotations.category_ids[label],
            "bbox": box,
            "area": area,
            "iscrowd": int(crowd),
            **({"difficult": 1} if difficult else {}),
            **rows[index - 1],
        }
        for index, (owner, label, box, area, crowd, difficult) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True), 1
        )
    ]
    categories = [
        {"id": int(category_id), "name": name, **points}
        for category_id, name in zip(annotations.category_ids, annotations.classes, strict=True)
    ]
    # Some releases of pycocotools load no results unless the labels have `info`.
    about = {"info": {"description": info} if info else {}, "licenses": []}
    document = {"images": images, "annotations": objects, "categories": categories, **about}
    write_text(path, json.dumps(document))
