"""Large or georeferenced images, whose pixels stay in the file until a window is asked for."""

import os
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from toolbox.data.io.bands import Bands, as_picture, band_scale
from toolbox.data.io.image_files import ImageFileSource, blaming
from toolbox.data.io.images import Scale, bands_of, raster_pixels, read_header, read_image, stored_samples
from toolbox.data.io.levels import Levels, Samples, own_levels, survey
from toolbox.data.io.rasters import Raster, Window, is_raster
from toolbox.errors import InputError, first_few

LARGE = 2**26  # samples, from which an image is not decoded whole for training
_MOST_BYTES = 2**32  # of one that is
_SAMPLED, _SAMPLED_VALUES, _LOOKS, _LOOK_SIDE = 64, 2**26, 32, 256  # for the scale
_PICTURE_SIDE = 2048


class Scene:
    """Stands in for the array that `read_image` would give: it has a `shape`, and slicing it reads that window."""

    def __init__(self, path: str, raster: Raster, scale: Scale | None) -> None:
        self.path, self.raster, self.georeference = path, raster, raster.georeference
        self._scale, self._bands = scale, bands_of(raster, scale)
        self.shape = *raster.size[::-1], len(self._bands) if isinstance(scale, Bands) else 3
        self.size = int(np.prod(self.shape))

    @cached_property
    def scale(self) -> Scale | None:
        """Windows of a deep image must not each get their own."""
        if self._scale or self.raster.dtype == np.uint8:
            return self._scale
        return own_levels(survey(self._samples((0, 0, *self.raster.size), _shrunk(self.raster.size, _PICTURE_SIDE))))

    def __getitem__(self, spans: tuple[slice, slice]) -> np.ndarray:
        (top, bottom, _), (left, right, _) = (span.indices(side) for span, side in zip(spans, self.shape, strict=False))
        return raster_pixels(self._samples((left, top, right, bottom)), self.scale)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self.check_whole()
        return read_image(self.path, self._scale)

    def check_whole(self) -> None:
        if self.size * (4 if isinstance(self._scale, Bands) else 1) > _MOST_BYTES:
            raise InputError(
                f"{self.raster.path}: {self.shape[1]} x {self.shape[0]} pixels are too many to read whole. Predict with"
                " --tile, and train with no config or with a pipeline that starts with RandomCrop."
            )

    def window(self, window: Window, size: tuple[int, int] | None = None) -> np.ndarray | None:
        """Its pixels, resampled to `size`, or None if it holds only nodata."""
        if not self.raster.stores(window):
            return None
        samples = self._samples(window, size)
        return None if samples.is_empty() else raster_pixels(samples, self.scale)

    def picture(self, side: int) -> np.ndarray:
        """Of all of it, with a long side of at most `side`."""
        samples = self._samples((0, 0, *self.raster.size), _shrunk(self.raster.size, side))
        return as_picture(raster_pixels(samples, self.scale))

    def _samples(self, window: Window, size: tuple[int, int] | None = None) -> Samples:
        with blaming(self.raster.path):
            samples = self.raster.samples(window, self._bands, size)
        if isinstance(self._scale, Bands):
            self._scale.check_values(self.raster.path, samples)
        return samples


def open_raster(path: object) -> Raster | None:
    """None unless GDAL gives the pixels that `read_image` does, and there is cause to ask it."""
    if not is_raster(path):
        return None
    assert isinstance(path, str | os.PathLike)
    if read_header(path).orientation != 1:
        return None
    try:
        raster = Raster(path)
    except OSError:  # such as a JPEG with the suffix of a TIFF
        return None
    return None if raster.has_palette or not (raster.georeference or is_large(raster)) else raster


def is_large(raster: Raster) -> bool:
    return raster.size[0] * raster.size[1] * max(len(raster.bands), 3) > LARGE


def open_image(source: Any, scale: Scale | None) -> Scene | np.ndarray:
    raster = open_raster(source)
    return Scene(os.fspath(source), raster, scale) if raster else read_image(source, scale)


def read_picture(source: ImageFileSource, levels: Levels | None, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An RGB picture of any image, and its top left corner. Of a large scene, it shows some objects [G, 4, 2]."""
    raster, origin = open_raster(source), np.zeros(2, int)
    if raster and is_large(raster):
        side = min(max(int(12 * np.median(np.ptp(corners, axis=1))) if len(corners) else 0, 512), _PICTURE_SIDE)
        window = _around(_central(corners.mean(1)) if len(corners) else np.divide(raster.size, 2), side, raster.size)
        with blaming(raster.path):
            samples, origin = raster.samples(window, raster.bands), np.array(window[:2])
    else:
        if not raster or raster.dtype == np.uint8:  # a few bright pixels would leave the rest of a deep scene black
            with suppress(InputError):
                return read_image(source, levels), origin
        samples = stored_samples(source)[0]
    if samples.colour.dtype == np.uint8 and samples.colour.shape[2] in (3, 4):
        return np.ascontiguousarray(samples.colour[..., :3]), origin
    return as_picture(_fitted([samples], None, ()).scaled(samples)), origin


def fit_bands(paths: Sequence[str], centres: Sequence[np.ndarray], chosen: Sequence[int] | None) -> Bands | None:
    """From a sample of the images, each with its objects' `centres` [G, 2]. None if they serve as RGB pictures."""
    kinds: dict[tuple[int, bool], str] = {}
    parts: list[Samples] = []
    names: Sequence[str] = ()
    order = sorted(range(len(paths)), key=paths.__getitem__)
    rasters = {at: open_raster(paths[at]) for at in random.Random(0).sample(order, min(len(order), _SAMPLED))}
    # A band that is data in one file is data in all, though at the edge of a scene it may look like a mask.
    expected = next((len(r.bands) for r in rasters.values() if r and r.marks_alpha and not r.alpha), None)
    for index, raster in rasters.items():
        path, wanted = paths[index], sum(part.colour.size for part in parts) < _SAMPLED_VALUES or len(parts) < 8
        if not chosen and path.lower().endswith((".jpg", ".jpeg")):
            kinds[3, False] = path
            continue
        if raster and is_large(raster):
            with blaming(raster.path):
                raster.expect(expected)
                own, names = list(_looks(raster, centres[index], _LOOKS // len(paths) + 2)), raster.names
        else:
            samples, names = stored_samples(path, expected)
            own = [samples]
        kinds[own[0].colour.shape[2], own[0].colour.dtype != np.uint8] = path
        parts += own if wanted else []
    if not chosen and all(count in (1, 3) for count, _ in kinds) and (len(kinds) > 1 or not next(iter(kinds))[1]):
        return None
    check_same_bands(kinds)
    count, path = next(iter(kinds))[0], next(iter(kinds.values()))
    if chosen and not all(1 <= band <= count for band in chosen):
        raise InputError(f"--bands: {path} has the bands 1 to {count}, besides any alpha. Choose among those.")
    return _fitted(parts, chosen, names)


def check_same_bands(kinds: dict[tuple[int, bool], str]) -> None:
    """`kinds` has a path for each count of bands, and whether they are deep."""
    if len(kinds) > 1:
        each = (f"{os.path.basename(path)} has {n} of {'over ' * deep}8 bits" for (n, deep), path in kinds.items())
        raise InputError(
            f"{os.path.dirname(next(iter(kinds.values())))}: the images have different bands ({first_few(each)})."
            " Keep one kind. `gdalbuildvrt -separate` joins bands that lie in files of their own."
        )


def _fitted(parts: Sequence[Samples], chosen: Sequence[int] | None, names: Sequence[str]) -> Bands:
    first = parts[0]
    used = list(chosen or range(1, first.colour.shape[2] + 1))
    scales = [band_scale([part._replace(colour=part.colour[..., band - 1 : band]) for part in parts]) for band in used]
    levels, limits = map(list, zip(*scales, strict=True))
    nodata = None if first.nodata is None or not np.isfinite(first.nodata) else float(first.nodata)
    dtype = np.result_type(*{part.colour.dtype for part in parts}).name
    return Bands(first.colour.shape[2], used, dtype, levels, limits, nodata, list(names) if all(names) else [])


def _looks(raster: Raster, centres: np.ndarray, count: int) -> Iterator[Samples]:
    """Windows at objects, and as many anywhere."""
    rng, side = np.random.default_rng(0), _LOOK_SIDE if len(raster.bands) <= 16 else _LOOK_SIDE // 4
    for centre in (*rng.permutation(centres)[:count], *rng.random((count, 2)) * raster.size):
        yield raster.samples(_around(centre, side, raster.size), raster.bands)


def _around(centre: np.ndarray, side: int, size: tuple[int, int]) -> Window:
    left, top = np.clip(centre - side / 2, 0, np.maximum(np.subtract(size, side), 0)).astype(int).tolist()
    return left, top, min(left + side, size[0]), min(top + side, size[1])


def _central(points: np.ndarray) -> np.ndarray:
    return points[np.linalg.norm(points - np.median(points, 0), axis=1).argmin()]


def _shrunk(size: tuple[int, int], side: int) -> tuple[int, int]:
    width, height = (max(round(each * min(side / max(size), 1)), 1) for each in size)
    return width, height
