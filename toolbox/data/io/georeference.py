"""Where an image lies on the Earth."""

from dataclasses import dataclass
from typing import Self

import numpy as np

LONGITUDE_LATITUDE = "EPSG:4326"
_RADIUS, _ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # of WGS 84


def reprojected(points: np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    """[K, 2], with east or longitude first. Points that `target` has no place for are not finite."""
    if source is None or target is None or source == target or not len(points):
        return points
    from rasterio import warp

    try:
        return np.column_stack(warp.transform(source, target, points[:, 0], points[:, 1]))
    except Exception:  # GDAL's errors have no public class
        if len(points) == 1:
            return np.full((1, 2), np.nan)
        return np.concatenate([reprojected(half, source, target) for half in np.array_split(points, 2)])


def in_metres(places: np.ndarray) -> np.ndarray:
    """Nearby longitudes and latitudes [K, 2], as metres east and north of the first."""
    steps, latitude = np.radians((places - places[0] + 180) % 360 - 180), np.radians(places[:, 1].mean())
    flattened = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    return steps * _RADIUS / np.sqrt(flattened) * [np.cos(latitude), (1 - _ECCENTRICITY_SQUARED) / flattened]


def extent_of(points: np.ndarray, crs: str | None) -> str:
    """For messages."""
    from rasterio.crs import CRS

    (left, bottom), (right, top) = points.min(0), points.max(0)
    code = crs and CRS.from_user_input(crs).to_authority()
    name = ":".join(code) if code else "a CRS of its own" if crs else "no stated CRS"
    return f"x {left:.9g} to {right:.9g}, y {bottom:.9g} to {top:.9g} in {name}"


@dataclass(frozen=True, eq=False)
class Georeference:
    matrix: np.ndarray  # [3, 3]: from pixels, with whole numbers at their corners, to the map
    crs: str | None
    size: tuple[int, int]

    def of_window(self, window: tuple[int, int, int, int], size: tuple[int, int]) -> Self:
        left, top, right, bottom = window
        inner = [[(right - left) / size[0], 0, left], [0, (bottom - top) / size[1], top], [0, 0, 1]]
        return type(self)(self.matrix @ inner, self.crs, size)

    def to_map(self, pixels: np.ndarray, crs: str | None = None) -> np.ndarray:
        """[K, 2], in `crs` or else the image's own."""
        return reprojected(pixels @ self.matrix[:2, :2].T + self.matrix[:2, 2], self.crs, crs)

    def to_pixels(self, points: np.ndarray, crs: str | None = None) -> np.ndarray:
        return (reprojected(points, crs, self.crs) - self.matrix[:2, 2]) @ np.linalg.inv(self.matrix[:2, :2]).T

    def outline(self, crs: str | None = None) -> np.ndarray:
        """[K, 2]: points along its border, which another CRS may bend."""
        steps = np.linspace(0, 1, 9)
        sides = [np.column_stack([steps, np.full(9, end)]) for end in (0, 1)]
        return self.to_map(np.concatenate([*sides, *(side[:, ::-1] for side in sides)]) * self.size, crs)

    @property
    def resolution(self) -> float | None:
        """Metres on the ground for the side of a pixel at the centre, if it were square. None without a CRS."""
        pixel = self.to_map(np.divide(self.size, 2) + np.array([[0, 0], [1, 0], [0, 1]]), LONGITUDE_LATITUDE)
        if self.crs is None or not np.isfinite(pixel).all():
            return None
        return float(np.sqrt(abs(np.linalg.det(in_metres(pixel)[1:])))) or None
