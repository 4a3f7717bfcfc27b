"""Labels as readers collect them, image by image, and their assembly into `Annotations`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats.base import Format
from toolbox.data.formats.outlines import corners_around, polygon_column, repair_outlines, without_closing_point
from toolbox.data.formats.parsing import base_name, string_array
from toolbox.data.limits import check_objects
from toolbox.errors import first_few
from toolbox.structures import Fields, Mask, Masks
from toolbox.structures.fields import field_names
from toolbox.structures.regions import Region, Rings

logger = logging.getLogger(__name__)

LINES = "line(s) became the boxes around them"
CUBOIDS = "cuboid(s) became the boxes around them"
_PARTS = "shape(s) were joined to another of the same class and group, as parts of one object"

_TURNS = np.linspace(0, 2 * np.pi, 48, endpoint=False)

Unread = Callable[[], Region | None]
"""Decodes a piece of a mask, if masks are asked for."""


@dataclass
class ImageLabels:
    """What the labels say of one image."""

    image_name: str = ""  # empty if the file does not say
    size: tuple[float, float] = (0, 0)  # width and height, 0 if the file does not say
    names: list[str] = field(default_factory=list)
    corners: list[list[float]] = field(default_factory=list)  # 8 numbers an object, in pixels
    difficult: list[bool] = field(default_factory=list)
    oriented: bool = False  # whether any box has an angle, in a format where some have none
    crowds: set[int] = field(default_factory=set)  # by position among the objects
    # What was left out or changed, for the log: each key completes a sentence that starts with its count.
    changes: Counter[str] = field(default_factory=Counter)
    _quadrilaterals: set[int] = field(default_factory=set)
    _polygons: dict[int, list[float]] = field(default_factory=dict)  # the points of those that are not their corners
    _groups: dict[Hashable, int] = field(default_factory=dict)
    _fields: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    _regions: dict[int, list[Unread]] = field(default_factory=dict)
    unit: tuple[float, float] = (1, 1)  # of the polygons, in pixels
    _boxed: set[Hashable] = field(default_factory=set, init=False)  # the groups that have a box

    def add(self, name: str, corners: list[float], difficult: bool, fields: Mapping[str, Any] | None = None) -> None:
        """`fields` has the object's values as JSON would. Those whose names are registered in `FIELDS` are read."""
        if fields:
            self._fields[len(self.names)] = fields
        self.names.append(name)
        self.corners.append(corners)
        self.difficult.append(difficult)

    def add_polygon(self, name: str, points: list[float], difficult: bool, group: Hashable = None) -> None:
        """`points` is x, y, x, y and so on. Four corners are a rotated box."""
        points = without_closing_point(points)
        region = partial(_polygon, points)
        if (name, group) in self._groups:
            self.add_part(name, points, difficult, group, region)
        elif len(points) == 8:
            self._quadrilaterals.add(len(self.names))
            self.add_part(name, points, difficult, group, region)
        else:
            self._polygons[len(self.names)] = points
            self.add_part(name, corners_around(points), difficult, group, region)

    def add_rings(self, name: str, rings: Sequence[np.ndarray], difficult: bool) -> None:
        """An object from its outlines [K, 2], of which one inside another is a hole."""
        points = np.concatenate(rings).ravel().tolist()
        if len(rings) == 1:
            self.add_polygon(name, points, difficult)
        else:
            self._polygons[len(self.names)] = points
            self.add_part(name, corners_around(points), difficult, None, lambda: Rings(tuple(rings)))

    def add_box(self, name: str, corners: list[float], difficult: bool, group: Hashable) -> None:
        """An upright one. With the outlines of its class and `group` it is one object, but not with another box."""
        self.add_part(name, corners, difficult, None if (name, group) in self._boxed else group, None)
        self._boxed.add((name, group))

    def add_ellipse(self, name: str, corners: list[float], difficult: bool, group: Hashable = None) -> None:
        """From the box around it, which may be turned."""
        first, second, _, last = np.reshape(corners, (4, 2))
        shares = (1 + np.column_stack([np.cos(_TURNS), np.sin(_TURNS)])) / 2
        self.add_part(
            name, corners, difficult, group, lambda: Rings((first + shares @ [second - first, last - first],))
        )

    def add_part(
        self, name: str, corners: list[float], difficult: bool, group: Hashable, region: Unread | None
    ) -> None:
        """Parts with one class and one `group` other than None are one object. A box has no `region`."""
        whole = self.joined(name, group)
        outlined = whole in self._regions
        if region:
            self._regions.setdefault(len(self.names) if whole is None else whole, []).append(region)
        if whole is not None:
            earlier = self._polygons.get(whole, self.corners[whole]) if outlined else []
            self._polygons[whole] = earlier + (corners if region else [])
            self.difficult[whole] |= difficult
            self._quadrilaterals.discard(whole)
            self.corners[whole] = corners_around(self.corners[whole] + corners)
            self.changes[_PARTS] += 1
            return
        if group is not None:
            self._groups[name, group] = len(self.names)
        self.add(name, corners, difficult)

    def joined(self, name: str, group: Hashable) -> int | None:
        """The object that a part of this class and group is one with."""
        return self._groups.get((name, group))

    def mark_crowd(self, first: int, name: str, group: Hashable) -> None:
        """The object at the position `first`, if the last shape made one, or else that which it joined."""
        if (index := first if first < len(self.names) else self.joined(name, group)) is not None:
            self.crowds.add(index)

    def _mask(self, index: int) -> Mask | None:
        regions = tuple(filter(None, (read() for read in self._regions.get(index, ()))))
        return Mask(regions).moved(np.diag([*self.unit, 1]), None) if regions else None


def _polygon(points: list[float]) -> Rings | None:
    return Rings((np.reshape(points, (-1, 2)),)) if len(points) > 4 else None


def assemble(
    dataset: Format,
    split: str,
    paths: Sequence[str],
    images: Sequence[ImageLabels],
    *,
    source: Path | None = None,
    classes: Mapping[str, int] | None = None,
    oriented: bool = False,
    voc_metrics: bool = False,
) -> Annotations:
    """`classes` gives the names in order, with their category ids. By default they are sorted and count from 1."""
    source = source or dataset.path
    for path, image in zip(paths, images, strict=True):
        check_objects(len(image.names), f"{source}, {base_name(path)}")
    if classes is None:
        _join_spellings(images)
    _log_changes(f"{source}, split {split!r}", paths, images)

    names = [name for image in images for name in image.names]
    classes = classes or {name: category for category, name in enumerate(sorted(set(names)), 1)}
    labels = {name: label for label, name in enumerate(classes)}
    string_array(list(classes), source)  # refuses a name that could not be printed
    offsets = np.cumsum([0, *(len(image.names) for image in images)])
    polygons = {
        start + index: points
        for start, image in zip(offsets.tolist(), images, strict=False)
        for index, points in image._polygons.items()
    }
    boxes = {
        start + index: image.corners[index]
        for start, image in zip(offsets.tolist(), images, strict=False)
        for key, index in image._groups.items()
        if key in image._boxed
    }
    annotations = Annotations(
        source=source,
        format=dataset.name,
        split=split,
        classes=tuple(classes),
        category_ids=tuple(classes.values()),
        oriented=oriented or any(image.oriented or image._quadrilaterals for image in images),
        voc_metrics=voc_metrics,
        paths=string_array(paths, source),
        image_ids=np.arange(1, len(paths) + 1),
        sizes=np.array([image.size for image in images]).reshape(-1, 2).clip(0).round().astype(np.int64),
        offsets=offsets,
        corners=np.array([row for image in images for row in image.corners], float).reshape(-1, 4, 2),
        labels=np.array([labels[name] for name in names], np.int64),
        crowd=np.array([index in image.crowds for image in images for index in range(len(image.names))], bool),
        difficult=np.array([each for image in images for each in image.difficult], bool),
        areas=np.full(len(names), np.nan),
        polygons=polygon_column(polygons, len(names), boxes),
        fields=_fields(images, source, dataset.detailed),
    )
    return repair_outlines(annotations)


def _fields(images: Sequence[ImageLabels], source: Path, detailed: bool) -> Fields:
    names = field_names(on_request=False) + field_names(on_request=True) * detailed
    fields = Fields.from_json({key: _column(images, key) for key in names}, source)
    masks = [image._mask(index) for image in images for index in range(len(image.names))] if detailed else []
    if not all(mask.is_quadrilateral() for mask in masks if mask):
        fields["mask"] = Masks(masks)
    return fields


def _column(images: Sequence[ImageLabels], key: str) -> list[Any]:
    return [image._fields.get(index, {}).get(key) for image in images for index in range(len(image.names))]


def _join_spellings(images: Sequence[ImageLabels]) -> None:
    """An accent may be part of its letter or, as on macOS, a character of its own."""
    used = {name for image in images for name in image.names}
    twins = {name: usual for name in used if (usual := normalize("NFC", name)) != name and usual in used}
    for image in images if twins else ():
        image.changes["object(s) joined a class whose name differs only in how its accents are stored"] += sum(
            name in twins for name in image.names
        )
        image.names = [twins.get(name, name) for name in image.names]


def _log_changes(where: str, paths: Sequence[str], images: Sequence[ImageLabels]) -> None:
    counts: Counter[str] = Counter()
    names: dict[str, list[str]] = defaultdict(list)
    for path, image in zip(paths, images, strict=True):
        for change, count in image.changes.items():
            counts[change] += count
            names[change] += [base_name(path)] if count else []
    for change, count in (+counts).items():
        logger.warning("%s: %d %s: %s.", where, count, change, first_few(names[change], 3))
