"""The one form in which every reader returns labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from toolbox.structures import Fields, Mask, Masks
from toolbox.structures.regions import Rings

NEARLY_ALL = 0.9
IMAGE_COLUMNS = ("paths", "image_ids", "sizes")
OBJECT_COLUMNS = ("corners", "labels", "crowd", "difficult", "areas")


@dataclass(frozen=True)
class Annotations:
    """The labels of one split: N images and M objects, sorted by image.

    They lie in a few arrays rather than in an object per image, so that forked workers share them.
    Every object is four corners, which serves horizontal and rotated models alike. A polygon with any other
    number is the upright box around it, until `rotated` makes it the smallest rectangle around it.
    """

    source: Path  # the file or folder that was read, for messages
    format: str
    split: str
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # the source's own number for each class
    oriented: bool  # whether the source holds quadrilaterals or angles
    voc_metrics: bool  # whether VOC-style AP is usual for the format

    paths: np.ndarray  # [N] StringDType; the file need not exist
    image_ids: np.ndarray  # [N] the source's own ids (int64 or StringDType), or 1 to N
    sizes: np.ndarray  # [N, 2] int64: width and height, 0 where not known
    offsets: np.ndarray  # [N + 1] int64: image i owns objects offsets[i] to offsets[i + 1]

    corners: np.ndarray  # [M, 4, 2] float64 pixels, in order around the outline
    labels: np.ndarray  # [M] int64, into `classes`
    crowd: np.ndarray  # [M] bool
    difficult: np.ndarray  # [M] bool
    areas: np.ndarray  # [M] float64: the area that the source states, NaN where it states none
    # [M] object, or None if there are no polygons: for each None or its points [K, 2]. They are shares of the sides
    # from the object's first corner to its second and to its last, so they move with the corners.
    polygons: np.ndarray | None = None
    fields: Fields = field(default_factory=Fields)  # of the M objects

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def counts(self) -> np.ndarray:
        """[N]: objects in each image."""
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        """[M]: the image that each object is in."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest x and y of each object, [M, 2] each."""
        # NumPy reduces a short middle axis several times more slowly than this.
        corners = list(self.corners.swapaxes(0, 1))
        return reduce(np.minimum, corners), reduce(np.maximum, corners)

    @property
    def ignored(self) -> np.ndarray:
        return self.crowd | self.difficult

    def rotated(self, around_masks: bool = False) -> "Annotations":
        """As a rotated model sees them: each polygon is the smallest rectangle around it.

        With `around_masks`, so is each mask that has an upright box beside it.
        """
        outlines = {}
        if around_masks and "mask" in self.fields:
            upright = (np.abs(self.corners - np.roll(self.corners, 1, 1)).min(2) < 1e-6).all(1)
            masks = enumerate(self.fields["mask"].values)
            outlines = {index: mask.corners for index, mask in masks if mask and mask.regions and upright[index]}
        for index, shares in enumerate(() if self.polygons is None else self.polygons):
            if shares is not None and index not in outlines:
                first, second, _, last = self.corners[index]
                outlines[index] = first + shares @ np.stack([second - first, last - first])
        if not outlines:
            return self
        corners = self.corners.copy()
        for index, points in outlines.items():
            if (rectangle := shapely.oriented_envelope(shapely.linestrings(points))).area > 0:
                corners[index] = shapely.get_coordinates(shapely.orient_polygons(rectangle))[:4]
        return replace(self, corners=corners, oriented=True, polygons=None)

    def usual_details(self) -> list[str]:
        """Of masks and keypoints, those that nearly all objects have, and that say more than their boxes do."""
        counts, found = ~self.ignored, []
        if "mask" in self.fields and counts.any() and self.fields["mask"].labelled[counts].mean() >= NEARLY_ALL:
            masks = self.fields["mask"].values[counts & self.fields["mask"].labelled]
            plain = np.mean([mask.is_quadrilateral() for mask in masks[:: len(masks) // 2000 + 1]])
            found += ["mask"] if plain < NEARLY_ALL else []
        if "keypoints" in self.fields and counts.any():
            points = self.fields["keypoints"][counts]
            # COCO marks no point on people who are small.
            marked = (points.values[..., 2] > 0).any(1).numpy()
            found += ["keypoints"] if points.labelled.mean() >= NEARLY_ALL and marked.mean() >= 1 / 3 else []
        return found

    def with_masks(self) -> "Annotations":
        """Where there are no masks, labels with four corners of their own serve as those."""
        if "mask" in self.fields or not self.oriented:
            return self
        masks = Masks([Mask((Rings((corners,)),)) for corners in self.corners])
        return replace(self, fields=Fields(self.fields | {"mask": masks}))

    def objects_of(self, image: int) -> slice:
        return slice(int(self.offsets[image]), int(self.offsets[image + 1]))

    def take_images(self, images: np.ndarray | Sequence[int]) -> "Annotations":
        """These images, by index, in this order."""
        images = np.asarray(images, np.int64)
        counts = self.counts[images]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        objects = np.repeat(self.offsets[images] - offsets[:-1], counts) + np.arange(offsets[-1])
        columns = {name: getattr(self, name)[images] for name in IMAGE_COLUMNS}
        return replace(self, offsets=offsets, **columns, **self._objects(objects))

    def keep_objects(self, keep: np.ndarray) -> "Annotations":
        """The same images, with the objects where `keep` [M] is true."""
        offsets = np.concatenate([[0], np.cumsum(keep)])[self.offsets]
        return replace(self, offsets=offsets, **self._objects(keep))

    def _objects(self, chosen: np.ndarray) -> dict[str, Any]:
        names = OBJECT_COLUMNS if self.polygons is None else (*OBJECT_COLUMNS, "polygons")
        return {name: getattr(self, name)[chosen] for name in names} | {"fields": self.fields.take(chosen)}

    def with_classes(self, classes: Sequence[str]) -> "Annotations":
        """Labels that index `classes`, matched by name. Objects of other classes go.

        A class that the source lacks gets a category id beyond all of the source's.
        """
        own_ids = dict(zip(self.classes, self.category_ids, strict=True))
        spare_ids = count(max(self.category_ids, default=0) + 1)
        category_ids = tuple(own_ids[name] if name in own_ids else next(spare_ids) for name in classes)
        positions = {name: position for position, name in enumerate(classes)}
        labels = np.array([positions.get(name, -1) for name in self.classes], np.int64)[self.labels]
        renamed = replace(self, classes=tuple(classes), category_ids=category_ids, labels=labels)
        return renamed.keep_objects(labels >= 0)

    def followed_by(self, other: "Annotations") -> "Annotations":
        """The images of both, which have the same classes. Ids that would clash become 1 to N."""
        assert self.classes == other.classes
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in (*IMAGE_COLUMNS, *OBJECT_COLUMNS)
            if name != "image_ids"
        }
        if self.polygons is not None or other.polygons is not None:
            columns["polygons"] = np.concatenate(
                [np.full(len(part.labels), None) if part.polygons is None else part.polygons for part in (self, other)]
            )
        ids = [*self.image_ids.tolist(), *other.image_ids.tolist()]
        distinct = self.image_ids.dtype == other.image_ids.dtype and len(set(ids)) == len(ids)
        return replace(
            self,
            split=f"{self.split}+{other.split}",
            oriented=self.oriented or other.oriented,
            image_ids=np.array(ids, self.image_ids.dtype) if distinct else np.arange(1, len(ids) + 1),
            offsets=np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]]),
            fields=Fields.cat([a.fields.filled(b.fields, len(a.labels)) for a, b in ((self, other), (other, self))]),
            **columns,
        )
