"""Measurements in any number of bands: which of them a model sees, and on what scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from toolbox.data.io.levels import Samples, extent, survey
from toolbox.errors import InputError, first_few

_SPREAD = 2.2  # deviations from the mean to 0 or to 255, as in a photograph
_NARROWEST = 1 / 8  # of a band's extent, which keeps rare bright objects within what a network can take
_MARGIN = 0.25  # of the extent


@dataclass(frozen=True)
class Bands:
    """Images have `count` bands besides any alpha, and a model sees those `used`, which count from 1.

    Each of those is clipped to its `limits`, and its `levels` become 0 and 255. Nothing is rounded, and values
    may lie beyond those two.
    """

    count: int
    used: Sequence[int]
    dtype: str
    levels: Sequence[Sequence[float]]
    limits: Sequence[Sequence[float]]
    nodata: float | None = None  # for arrays and for an exported file. A raster's own holds
    names: Sequence[str] = ()

    def check(self, source: object, count: int, dtype: np.dtype, names: Sequence[str] = ()) -> None:
        if count != self.count:
            raise InputError(
                f"{source}: it has {count} band(s), and the model learnt from images of {self.count}."
                " Give it the same bands in the same order."
            )
        if (dtype == np.uint8) != (self.dtype == "uint8"):
            raise InputError(
                f"{source}: its samples are {dtype}, and the model learnt from {self.dtype}."
                " Give it the same kind of measurements."
            )
        own, theirs = ([name.casefold() for name in each] for each in (self.names, names))
        if any(name in own and name != expected for name, expected in zip(theirs, own, strict=False)):
            raise InputError(
                f"{source}: its bands are {first_few(names, 12)}, and the model's are {first_few(self.names, 12)}."
                " Put them in that order."
            )

    def check_values(self, source: object, samples: Samples) -> None:
        """Another number type may come with another unit, such as reflectance in place of counts."""
        if samples.colour.dtype != self.dtype:
            values, (least, most) = samples.measured(slice(None, None, 8), float), np.transpose(self.limits)
            if (given := np.isfinite(values) & (values != 0)).any() and ((values < least) | (values > most))[
                given
            ].mean() > 0.99:
                raise InputError(
                    f"{source}: its {samples.colour.dtype} values, around {np.median(values[given]):.4g}, are far"
                    f" from the {self.dtype} ones that the model learnt from, around {np.mean(self.levels):.4g}."
                    " Give it that unit."
                )

    def scaled(self, samples: Samples) -> np.ndarray:
        """[H, W, C] float32, from the `used` bands. Nodata, NaN and what is transparent become 0."""
        planes = np.empty((len(self.used), *samples.colour.shape[:2]), np.float32)
        bands = np.moveaxis(samples.colour, 2, 0)
        for own, band, (low, high), (least, most) in zip(planes, bands, self.levels, self.limits, strict=True):
            if band.dtype in (np.uint8, np.uint16):
                cv2.LUT(band, _table(band.dtype, low, high, least, most, samples.nodata), own)
            else:
                own[...] = _scaled(band, low, high, least, most, samples.nodata)
            if samples.alpha is not None:
                np.copyto(own, 0, where=samples.alpha[..., 0] == 0)
        return np.moveaxis(planes, 0, 2)


def _scaled(band: np.ndarray, low: float, high: float, least: float, most: float, nodata: float | None) -> np.ndarray:
    with np.errstate(over="ignore"):
        plane = np.subtract(band, low, dtype=np.result_type(band, np.float32)).astype(np.float32, copy=False)
        plane.clip(least - low, most - low, out=plane)
        plane *= 255 / (high - low)
        if nodata is not None and band.dtype != np.uint8:  # where it is also black or white
            np.copyto(plane, 0, where=band == nodata)
    np.copyto(plane, 0, where=np.isnan(plane))
    return plane


@lru_cache(256)
def _table(dtype: np.dtype, *scale: Any) -> np.ndarray:
    """What each value of an unsigned type becomes. Looking that up takes a quarter of the time."""
    return _scaled(np.arange(np.iinfo(dtype).max + 1, dtype=dtype), *scale)


def band_scale(parts: Sequence[Samples]) -> tuple[list[float], list[float]]:
    """The levels and the limits of one band, from parts [H, W, 1] of the training images."""
    if parts[0].colour.dtype == np.uint8:
        return [0.0, 255.0], [0.0, 255.0]
    if not (surveys := [found for part in parts if (found := survey(part))]):
        return [0.0, 1.0], [0.0, 1.0]
    least, most = extent(surveys)
    values = np.concatenate([part.measured(slice(None, None, 2), np.float64).ravel() for part in parts])
    values = values[(values >= least) & (values <= most)]
    middle, deviation = (float(values.mean()), float(values.std())) if len(values) else (least, 0.0)
    half, margin = max(_SPREAD * deviation, _NARROWEST * (most - least) / 2) or 0.5, _MARGIN * (most - least)
    return [middle - half, middle + half], [least - margin, most + margin]


def by_threes(work: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """Lets `work` that is made for three bands, as much of OpenCV is, treat any number."""
    if (count := pixels.shape[2]) == 3:
        return work(pixels)
    groups = ([pixels[..., min(band, count - 1)] for band in range(first, first + 3)] for first in range(0, count, 3))
    return np.concatenate([work(cv2.merge(group)) for group in groups], 2)[..., :count]


def as_picture(pixels: np.ndarray) -> np.ndarray:
    """[H, W, 3] uint8. Up to four bands show their first three, and more show the means of three groups."""
    count = pixels.shape[2]
    if count == 3 and pixels.dtype == np.uint8:
        return pixels
    groups = np.array_split(np.arange(count), 3) if count > 4 else [[min(band, count - 1)] for band in range(3)]
    # Towards its ends the scale flattens, so that bright and dark objects keep some detail.
    planes = [127.5 + 127.5 * np.tanh((pixels[..., group].mean(2, np.float32) - 127.5) / 127.5) for group in groups]
    return cv2.merge([plane.round().astype(np.uint8) for plane in planes])
