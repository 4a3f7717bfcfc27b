"""Polygons on a map, from GeoJSON, GeoPackage and shapefiles."""

import logging
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import shapely

from toolbox.data.formats.parsing import file_errors, peek
from toolbox.data.io.georeference import LONGITUDE_LATITUDE, Georeference, extent_of
from toolbox.data.limits import MAX_SPLIT_BYTES, check_bytes
from toolbox.errors import InputError, one_line

logger = logging.getLogger(__name__)

# GDAL goes by a file's content, and some of its formats lead to other files and hosts.
_MARKS = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a"}
_POLYGONS = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON, shapely.GeometryType.GEOMETRYCOLLECTION)


def is_layer_file(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in (*_MARKS, ".geojson") or (suffix == ".json" and '"FeatureCollection"' in peek(file, 512))


def require_pyogrio(file: object) -> None:
    if find_spec("pyogrio") is None:
        raise InputError(f"{file}: map layers need pyogrio. Run `pip install pyogrio`; the `geo` extra has it.")


@dataclass(frozen=True, eq=False)
class Layer:
    file: Path
    name: str
    crs: str | None
    shapes: np.ndarray  # [M] polygons
    numbers: np.ndarray  # [M]: each one's row in the attribute table, from 1
    columns: dict[str, np.ndarray]  # [M] each

    def __str__(self) -> str:
        return str(self.file) if self.name == self.file.stem else f"{self.file}, layer {self.name!r}"

    @property
    def extent(self) -> str:
        return extent_of(shapely.total_bounds(self.shapes).reshape(2, 2), self.crs)

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def on(self, image: Georeference) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the shapes that lie on an image, and those shapes in its pixels, whole."""
        outline, near = image.outline(self.crs), np.zeros(0, np.int64)
        if np.isfinite(outline).all():
            margin = 0.02 * np.ptp(outline, axis=0)
            near = np.sort(self._index.query(shapely.box(*outline.min(0) - margin, *outline.max(0) + margin)))
        shapes = shapely.transform(self.shapes[near], lambda points: image.to_pixels(points, self.crs))
        usable = np.isfinite(shapely.bounds(shapes)).all(1)
        near, shapes = near[usable], shapely.make_valid(shapes[usable])
        shown = shapely.area(shapely.intersection(shapes, shapely.box(0, 0, *image.size))) > 0
        return near[shown], shapes[shown]


def read_layers(file: Path) -> list[Layer]:
    """Those that hold polygons, or nothing at all."""
    require_pyogrio(file)
    import pyogrio

    with file_errors(file), file.open("rb") as opened:
        check_bytes(file.stat().st_size, MAX_SPLIT_BYTES, file)
        mark = _MARKS.get(file.suffix.lower())
        if not opened.read(16).startswith(mark or b""):
            raise InputError(f"{file}: it is damaged, or not what its suffix says. Export the layer again.")
    source, layers = str(file) if mark else f"GeoJSON:{file}", []
    try:
        with warnings.catch_warnings(action="ignore"):
            names = [name for name, kind in pyogrio.list_layers(source) if kind]
            tables = {name: pyogrio.raw.read(source, name, force_2d=True, datetime_as_string=True) for name in names}
        shapes = {name: shapely.from_wkb(table[2], on_invalid="fix") for name, table in tables.items()}
    except (RuntimeError, ValueError, shapely.errors.ShapelyError) as error:
        cause = re.sub(r"GeoJSON:|;? It might help to.*", "", one_line(error))
        raise InputError(f"{file}: it cannot be read ({cause}). Export the layer again.") from error
    for name, (meta, _, _, columns) in tables.items():
        points, owners = shapely.get_coordinates(shapes[name], return_index=True)
        if len(faulty := owners[~np.isfinite(points).all(1)]):
            raise InputError(f"{file}, feature {faulty[0] + 1}: a coordinate is not a finite number. Draw it again.")
        kept = np.isin(shapely.get_type_id(shapes[name]), _POLYGONS) & ~shapely.is_empty(shapes[name])
        crs, own = meta["crs"], shapes[name][kept]
        # GeoJSON without a CRS is in degrees by its standard, but tools also write the map's metres so.
        if crs in (LONGITUDE_LATITUDE, "EPSG:4979") and kept.any() and np.abs(shapely.total_bounds(own)).max() > 360:
            crs = None
        table = {key: column[kept] for key, column in zip(meta["fields"], columns, strict=True)}
        layer = Layer(file, name if len(tables) > 1 else file.stem, crs, own, np.flatnonzero(kept) + 1, table)
        if not kept.all():
            logger.warning("%s: %d feature(s) are points, lines or empty, and are left out.", layer, (~kept).sum())
        layers += [layer] if kept.any() or not len(kept) else []
    return layers
