"""Images of any bands, depth and size, which GDAL reads a window at a time."""

import io
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from defusedxml import ElementTree

from toolbox import storage
from toolbox.data.io.georeference import Georeference
from toolbox.data.io.levels import Samples
from toolbox.errors import InputError

Window = tuple[int, int, int, int]
"""x1, y1, x2, y2 in whole pixels."""

PART = ".part"  # a file of ours that stands for a window of a raster
_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".jp2": "JP2OpenJPEG", ".vrt": "VRT"}
_PILLOWS_DRIVERS = {"TIFF": "GTiff", "PNG": "PNG", "JPEG2000": "JP2OpenJPEG"}
# GDAL would otherwise keep a twentieth of the memory. Strips need more, since a row of windows shares them.
_CACHE_BYTES, _STRIPS_CACHE_BYTES = 2**26, 2**29
_SOURCES = (".tif", ".tiff", ".jp2", ".png", ".jpg", ".jpeg", ".vrt")
_DEEPEST = 8  # VRTs within each other


def is_raster(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() in (*_DRIVERS, PART)


def _in_source(window: Window, part: Window, size: Sequence[int]) -> np.ndarray:
    """[2, 2]: the corners in a file of a `window` of its `part`, which is resampled to `size`."""
    origin, end = np.reshape(part, (2, 2))
    return origin + np.reshape(window, (2, 2)) * (end - origin) / size


def part_of(path: str, window: Window, size: tuple[int, int]) -> str:
    """A small file in the cache that is read as that `window` of a raster, resampled to `size`."""
    if path.endswith(PART):
        outer = json.loads(Path(path).read_bytes())
        path = outer["source"]
        window = _in_source(window, outer["window"], outer["size"]).round().astype(int).ravel().tolist()
    status = os.stat(path)
    text = json.dumps({"source": path, "window": window, "size": size, "of": [status.st_size, status.st_mtime_ns]})
    file = storage.cache_folder("parts", text) / (os.path.basename(path) + PART)
    if not file.exists():
        storage.write_atomically(file, text.encode())
    return str(file)


def read_bands(file: IO[bytes], kind: str, count: int = 4) -> np.ndarray:
    """[H, W, C]: the first `count` bands at most, as stored and not turned. `kind` is Pillow's name of the format."""
    file.seek(0)
    with _gdal(_CACHE_BYTES) as rasterio, rasterio.open(file, driver=_PILLOWS_DRIVERS[kind]) as raster:
        return np.moveaxis(raster.read(raster.indexes[:count]), 0, -1)


@contextmanager
def _gdal(cache_bytes: int) -> Iterator[Any]:
    import rasterio  # slow to import, and photographs never need it

    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=cache_bytes),
    ):
        try:
            yield rasterio
        except rasterio.errors.RasterioIOError as error:  # which may name a file in memory
            raise OSError("it is cut short or damaged") from error


class Raster:
    """An open TIFF, JPEG 2000 or VRT file, for one thread at a time. Damage raises `OSError`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, part = os.path.abspath(path), None
        if self.path.endswith(PART):
            part = json.loads(Path(path).read_bytes())
            self.path = part["source"]
        os.stat(self.path)
        if (driver := _DRIVERS[Path(self.path).suffix.lower()]) == "VRT":
            _check_sources(Path(self.path), _DEEPEST)
        with _gdal(_CACHE_BYTES) as rasterio:
            file = self._file = rasterio.open(Path(self.path), driver=driver)
            matrix, crs = np.reshape(file.transform[:9], (3, 3)), file.crs.to_wkt() if file.crs else None
        if "complex" in file.dtypes[0] or len(set(file.dtypes)) > 1:
            raise InputError(f"{self.path}: its bands are {', '.join(set(file.dtypes))}. Save them in one real type.")
        self._window: Window = part["window"] if part else (0, 0, file.width, file.height)
        self.size: tuple[int, int] = tuple(part["size"]) if part else (file.width, file.height)
        self.dtype, self.nodata = np.dtype(file.dtypes[0]), file.nodata
        self.files: list[str] = file.files  # itself, and what else it is made of
        self._planar = getattr(file.interleaving, "name", "") != "pixel"
        self._colours = [colour.name for colour in file.colorinterp]
        self._cache_bytes = _STRIPS_CACHE_BYTES if file.block_shapes[0][1] == file.width else _CACHE_BYTES
        whole = None if np.array_equal(matrix, np.eye(3)) else Georeference(matrix, crs, (file.width, file.height))
        self.georeference = whole and whole.of_window(self._window, self.size)

    @cached_property
    def alpha(self) -> int | None:
        """Its band's number. GDAL marks any fourth band so, near infrared too, so it must also look like a mask."""
        if not self.marks_alpha:
            return None
        band = self._colours.index("alpha") + 1
        height, width = self._file.shape
        for count in (16, 256):  # the second for a scene that is mostly empty
            with _gdal(_CACHE_BYTES):
                rows = (((row, row + 1), (0, width)) for row in range(0, height, 1 + height // count))
                values = np.concatenate([self._file.read(band, window=row).ravel() for row in rows])
            if len(shown := values[values > 0]):
                break
        return band if not len(shown) or (shown == shown.max()).mean() > 0.8 else None

    @property
    def marks_alpha(self) -> bool:
        return "alpha" in self._colours

    @property
    def kind(self) -> tuple[int, bool]:
        """Its count of bands, less any that is marked as alpha, and whether they have over 8 bits."""
        return self._file.count - self.marks_alpha, self.dtype != np.uint8

    def expect(self, count: int | None) -> None:
        """If it has just so many bands, all are data, however one looks."""
        if count == self._file.count:
            self.alpha = None

    @property
    def bands(self) -> list[int]:
        """The numbers, from 1, of those that hold data."""
        return [band for band in self._file.indexes if band != self.alpha]

    @property
    def names(self) -> list[str]:
        return [self._file.descriptions[band - 1] or "" for band in self.bands]

    @property
    def picture_bands(self) -> list[int] | None:
        """Those that make it a grey or colour picture, if it is one."""
        if len(self.bands) in (1, 3):
            return self.bands
        colours = ("red", "green", "blue")
        return [self._colours.index(each) + 1 for each in colours] if set(colours) <= set(self._colours) else None

    @property
    def has_palette(self) -> bool:
        return bool({"palette", "cyan"} & set(self._colours))

    def read(self, window: Window, bands: Sequence[int], size: tuple[int, int] | None = None) -> np.ndarray:
        """[C, H, W] as stored, or resampled to `size`."""
        from rasterio.enums import Resampling
        from rasterio.windows import Window as Area

        width, height = size or (window[2] - window[0], window[3] - window[1])
        low, high = self._in_file(window)
        shrunk = (high - low)[0] / width
        # Averaging a whole scene into a picture would take as long as predicting on it.
        way = (
            Resampling.nearest
            if shrunk == 1 or shrunk > 16
            else Resampling.average
            if shrunk > 2
            else Resampling.bilinear
        )
        with _gdal(self._cache_bytes):
            area, shape = Area(*low, *(high - low)), (len(bands), height, width)
            return self._file.read(list(bands), window=area, out_shape=shape, resampling=way)

    def stores(self, window: Window) -> bool:
        """False where a sparse GeoTIFF has no block in it, so that reading would only give nodata."""
        if self._file.driver != "GTiff" or self.nodata is None:
            return True
        (low, high), block = self._in_file(window), self._file.block_shapes[0][::-1]
        columns, rows = map(range, (low // block).astype(int), np.ceil(high / block).astype(int))
        bands = self._file.indexes if self._planar else [1]
        return any(
            self._file.get_tag_item(f"BLOCK_OFFSET_{x}_{y}", "TIFF", band)
            for band in bands
            for y in rows
            for x in columns
        )

    def _in_file(self, window: Window) -> np.ndarray:
        return _in_source(window, self._window, self.size)

    def samples(self, window: Window, bands: Sequence[int], size: tuple[int, int] | None = None) -> Samples:
        planes = self.read(window, [*bands, *filter(None, [self.alpha])], size)
        alpha = planes[-1, ..., None] > 0 if self.alpha else None
        return Samples(np.moveaxis(planes[: len(bands)], 0, -1), alpha, 1, self.nodata)


def _check_sources(vrt: Path, depth: int) -> None:
    """GDAL would follow a VRT to any host, and read any file as pixels."""
    for element in ElementTree.parse(io.BytesIO(vrt.read_bytes())).iter():
        given = {key.lower(): value for key, value in element.attrib.items()}
        tag = element.tag.lower()
        if given.get("subclass", "VRTSourcedRasterBand") not in (
            "VRTSourcedRasterBand",
            "VRTWarpedDataset",
            "VRTWarpedRasterBand",
        ):
            raise InputError(f"{vrt}: a VRT of the kind {given['subclass']} is not read. Save it as a GeoTIFF.")
        if tag in ("sourcefilename", "sourcedataset") or given.keys() & {"sourcefilename", "sourcedataset"}:
            name = element.text or ""
            source = Path(vrt.parent if given.get("relativetovrt") == "1" else "", name)
            if not (depth and source.suffix.lower() in _SOURCES and source.is_file()):
                raise InputError(f"{vrt}: its source {name!r:.200} is no image on this machine. Build the VRT again.")
            with source.open("rb") as file:
                if b"<" in (start := file.read(1024))[:8] or b"<VRTDataset" in start:
                    _check_sources(source, depth - 1)
