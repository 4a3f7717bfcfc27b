"""Points that a labelling tool keeps as shapes of their own, and the objects whose keypoints they are."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely

from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.outlines import upright_corners

MARGIN, LEAST_MARGIN = 0.1, 2  # around a skeleton: of its longer side, and in pixels
_LEFT_OUT = "point(s) are of no one object, by their group or by the box that they lie in, and are left out"
_TWICE = "point(s) repeat the name of another of their object, and are left out"

Named = Mapping[str, tuple[float, float, int]]
"""By name: x, y and COCO's flag."""


@dataclass
class LoosePoints:
    """Those of one image. Call `settle` once all its shapes are read."""

    labels: ImageLabels
    _objects: dict[Hashable, set[int]] = field(default_factory=dict)
    _waiting: list[tuple[Named, Hashable, str | None]] = field(default_factory=list)

    def note(self, group: Hashable, first: int) -> None:
        """The objects from position `first` on are in this group."""
        if group is not None:
            self._objects.setdefault(group, set()).update(range(first, len(self.labels.names)))

    def add(self, name: str, numbers: Sequence[float], hidden: bool, group: Hashable) -> None:
        """Several points of one shape are numbered."""
        places = list(zip(numbers[::2], numbers[1::2], strict=True))
        names = [name] if len(places) == 1 else [f"{name} {number:03}" for number in range(len(places))]
        points = {own: (x, y, 1 if hidden else 2) for own, (x, y) in zip(names, places, strict=True)}
        self._waiting += [(points, group, None)] if points else []

    def add_skeleton(self, name: str, points: Named, group: Hashable) -> None:
        """It is an object itself, unless its group has one."""
        if any(flag for _, _, flag in points.values()):
            self._waiting.append((points, group, name))

    def settle(self) -> None:
        labels = self.labels
        for points, group, name in self._waiting:
            places = np.array([(x, y) for x, y, flag in points.values() if flag])
            owners = list(self._objects.get(group, ()))
            if group is None and name is None:
                boxes = shapely.polygons(np.reshape(labels.corners, (-1, 4, 2)))
                owners = np.flatnonzero(shapely.dwithin(boxes, shapely.Point(places.mean(0)), 1)).tolist()
            if len(owners) == 1:
                fields = labels._fields.get(owners[0], {})
                earlier = fields.get("keypoints", {})
                labels.changes[_TWICE] += len(earlier.keys() & points.keys())
                labels._fields[owners[0]] = {**fields, "keypoints": {**points, **earlier}}
            elif name is None:
                labels.changes[_LEFT_OUT] += len(points)
            else:
                margin = max(MARGIN * np.ptp(places, axis=0).max(), LEAST_MARGIN)
                edges = np.clip([places.min(0) - margin, places.max(0) + margin], 0, [s or np.inf for s in labels.size])
                labels.add(name, upright_corners(edges.ravel().tolist()), False, {"keypoints": points})
