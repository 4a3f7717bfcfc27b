"""The pixels of one object."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import shapely
from pycocotools import mask as coco_mask

from toolbox.structures.regions import Region, Rings, Size, Spans, translation, unpacked_runs

SLACK = 1  # pixels past an image's edge that are not worth cutting off
LONGEST_SIDE = 2**20  # of run lengths


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Mask:
    """The union of `regions`, within an image of `size` (width, height) if that is known.

    `np.asarray(mask)` is that whole image, as bool. `crop()` is only the mask's `window`.
    """

    regions: tuple[Region, ...]
    size: Size | None = None

    @classmethod
    def of_pixels(cls, pixels: np.ndarray, left: int = 0, top: int = 0, size: Size | None = None) -> Self:
        return cls((Spans.of_pixels(pixels, left, top),) if pixels.any() else (), size)

    @classmethod
    def from_coco(cls, value: Any) -> Self | None:
        """From polygons or run lengths. None if no polygon has three corners. Raises `ValueError`."""
        if isinstance(value, dict) and "counts" in value:
            return cls._from_runs(value["counts"], value.get("size"))
        if not value:
            return None
        if not isinstance(value, list):
            raise ValueError(f"expected polygons or run lengths, but found {value!r:.60}")
        rings = _rings(value if all(isinstance(part, list) for part in value) else [value])
        return cls(tuple(Rings((ring,)) for ring in rings)) if rings else None

    @classmethod
    def from_outline(cls, value: Any) -> Self:
        return cls((Rings(rings),) if (rings := _rings(value)) else ())

    @classmethod
    def _from_runs(cls, counts: Any, size: Any) -> Self:
        if not isinstance(counts, str | list) or not isinstance(size, list) or len(size) != 2:
            raise ValueError("run lengths have 'counts', and 'size' as [height, width]")
        height, width = map(int, _numbers(size).ravel()[:2])
        runs = unpacked_runs(counts) if isinstance(counts, str) else _numbers(counts).ravel().astype(np.int64)
        sound = 0 < min(height, width) <= max(height, width) <= LONGEST_SIDE
        if not sound or runs.min(initial=0) < 0 or runs.sum(dtype=float) != height * width:
            raise ValueError(f"its runs do not add up to {height} x {width} pixels")
        return cls((Spans.of_runs(runs, height),) if runs[1::2].any() else (), (width, height))

    def __repr__(self) -> str:
        return f"Mask(window={self.window})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        left, top, right, bottom = self.window
        pixels = np.zeros((self.size or (right, bottom))[::-1], dtype or bool)
        pixels[top:bottom, left:right] = self.crop()
        return pixels

    @property
    def corners(self) -> np.ndarray:
        """[K, 2]: points whose hull holds the mask."""
        return np.concatenate([region.corners for region in self.regions]) if self.regions else np.zeros((1, 2))

    @property
    def window(self) -> tuple[int, int, int, int]:
        """x1, y1, x2, y2: whole pixels of the image that hold the mask."""
        corners, limit = self.corners, self.size or LONGEST_SIDE
        edges = np.stack([np.floor(corners.min(0) + 1e-6), np.ceil(corners.max(0) - 1e-6)]).clip(0, limit)
        left, top, right, bottom = np.nan_to_num(edges).astype(int).ravel().tolist()
        return left, top, max(left, right), max(top, bottom)

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.crop()))

    def crop(self) -> np.ndarray:
        left, top, right, bottom = self.window
        return self.painted(translation(-left, -top), (right - left, bottom - top))

    def painted(self, matrix: np.ndarray, size: Size) -> np.ndarray:
        """[H, W] bool: in another image of `size`, to which `matrix` leads."""
        pixels = np.zeros(size[::-1], bool)
        for region in self.regions if pixels.size else ():
            pixels |= region.moved(matrix).painted(size)
        return pixels

    def moved(self, matrix: np.ndarray, size: Size | None) -> Self:
        return type(self)(tuple(region.moved(matrix) for region in self.trimmed().regions), size)

    def trimmed(self) -> Self:
        """Without what lies outside its image. That waits until it would show, since most masks never need it."""
        corners = self.corners
        if self.size is None or (corners.min() >= -SLACK and (corners.max(0) - SLACK <= self.size).all()):
            return self
        if (polygons := self._polygons()) is None:
            return self.of_pixels(self.crop(), *self.window[:2], self.size)
        return replace(self, regions=tuple(filter(None, (polygon.within(self.size) for polygon in polygons))))

    def is_quadrilateral(self) -> bool:
        """Then it says no more than a box would."""
        polygons = self._polygons() or ()
        return len(polygons) == 1 and len(np.unique(polygons[0].corners, axis=0)) <= 4

    def to_rle(self) -> dict[str, Any]:
        """COCO's compressed run lengths."""
        width, height = size = self.size or self.window[2:]
        if (polygons := self._coco_polygons()) and np.abs(self.corners).max() < 4 * max(size):
            rle = coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))  # by COCO's rule for the edges
        else:
            runs = self._spans().runs(size)
            rle = coco_mask.frPyObjects({"counts": runs, "size": [height, width]}, height, width)
        return {"size": [height, width], "counts": rle["counts"].decode()}

    def to_coco(self) -> Any:
        """Polygons if it is made of those, and otherwise run lengths, which can have holes."""
        polygons = self.trimmed()._coco_polygons()
        return [np.round(each, 3).tolist() for each in polygons] if polygons else self.to_rle()

    def geometry(self) -> shapely.MultiPolygon:
        """Pixels give steps along their edges."""
        if polygons := self.trimmed()._polygons():
            pieces = [reduce(shapely.symmetric_difference, map(_area_of, each.rings)) for each in polygons]
        else:
            x, top, bottom = self._spans().spans.T
            pieces = shapely.box(x, top, x + 1, bottom)
        return _areas_in(shapely.simplify(shapely.union_all(pieces), 0))

    def outline(self) -> list[np.ndarray]:
        """Rings [K, 2] that do not cross. One that lies in another is a hole."""
        rings = shapely.get_rings(shapely.get_parts(self.geometry()))
        return [shapely.get_coordinates(ring)[:-1] for ring in rings]

    def _spans(self) -> Spans:
        match self.regions:
            case [Spans() as spans] if np.array_equal(spans.matrix, np.eye(3)):
                if self.size is None or (spans.corners.max(0) <= self.size).all():
                    return spans
        return Spans.of_pixels(self.crop(), *self.window[:2])

    def _polygons(self) -> list[Rings] | None:
        polygons = [region for region in self.regions if isinstance(region, Rings)]
        return polygons if len(polygons) == len(self.regions) else None

    def _coco_polygons(self) -> list[list[float]]:
        polygons = self._polygons() or []
        plain = all(len(polygon.rings) == 1 for polygon in polygons)
        return [polygon.corners.ravel().tolist() for polygon in polygons if plain]


def _numbers(value: Any) -> np.ndarray:
    try:
        numbers = np.array(value, float)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    if not (np.abs(numbers) < 2**40).all():
        raise ValueError(f"expected numbers of pixels, but found {value!r:.60}")
    return numbers


def _rings(lists: list[Any]) -> tuple[np.ndarray, ...]:
    parts = list(map(_numbers, lists))
    if any(part.size % 2 for part in parts):
        raise ValueError("a polygon is x, y, x, y and so on, but one has an odd count of numbers")
    return tuple(part.reshape(-1, 2) for part in parts if part.size >= 6)


def _area_of(ring: np.ndarray) -> shapely.MultiPolygon:
    """A drawn ring may cross or retrace itself."""
    return _areas_in(shapely.make_valid(shapely.Polygon(ring)))


def _areas_in(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
