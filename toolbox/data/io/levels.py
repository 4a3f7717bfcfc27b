"""How samples of more than 8 bits become 8-bit ones: the scale, and how it is found."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_STRIP = 2**22  # pixels converted at a time
_FILLS = (-999, -9999, -99999, -999999, -32767, -32768, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1, 1e20)
_HUGE = 1e30  # fills of floating-point rasters lie beyond, and measurements do not
_SATURATED = (32767, 65535)
_KEPT = 1024  # strays of one image, at each end


class Levels(NamedTuple):
    """The sample values that become 0 and 255."""

    low: float
    high: float


class Samples(NamedTuple):
    """An image as it was decoded."""

    colour: np.ndarray  # [H, W, C], of which a picture has 1 or 3
    alpha: np.ndarray | None = None  # [H, W, 1]
    opaque: float = 255
    nodata: float | None = None

    @classmethod
    def of(cls, array: np.ndarray, nodata: float | None = None) -> "Samples":
        """From [H, W] or [H, W, C]: grey, grey and alpha, RGB or RGBA."""
        array = np.atleast_3d(array)
        if array.shape[2] % 2:
            return cls(array, nodata=nodata)
        return cls(
            array[..., :-1], array[..., -1:], np.iinfo(array.dtype).max if array.dtype.kind in "ui" else 1, nodata
        )

    def is_empty(self) -> bool:
        """Whether it holds nothing but nodata, NaN and what is transparent."""
        if self.alpha is not None and not self.alpha.any():
            return True
        for band in (self.colour[:1, :1], *np.moveaxis(self.colour, 2, 0)):  # one pixel mostly settles it
            with np.errstate(over="ignore"):
                lacking = band == self.nodata if self.nodata is not None else np.False_
            if not (lacking | np.isnan(band) if band.dtype.kind == "f" else lacking).all():
                return False
        return True

    def measured(self, rows: slice, dtype: np.dtype | type) -> np.ndarray:
        """A floating-point copy of those rows, with NaN for nodata and for what is wholly transparent."""
        values: np.ndarray = self.colour[rows].astype(dtype)
        if self.nodata is not None:
            with np.errstate(over="ignore"):  # the tag is text, which may round to just beyond the type's range
                values[self.colour[rows] == self.nodata] = np.nan
        if self.alpha is not None:
            values[self.alpha[rows, :, 0] == 0] = np.nan
        return values


class Survey(NamedTuple):
    """What one image says about the scale."""

    low: float  # of the body: 98% of the samples, and every patch of 2 x 2 pixels, since it may be an object
    high: float
    strays: np.ndarray  # other values, which count only if they lie near the body
    noise: float  # the usual step between neighbours
    fractional: bool


def strips(height: int, width: int) -> Iterator[slice]:
    step = max(1, _STRIP // width)
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def to_8_bits(samples: Samples, levels: Levels | None = None) -> np.ndarray:
    """[H, W, 1 or 3] on white. Deep samples go by `levels` or else a scale of their own, NaN and nodata to 0."""
    deep = samples.colour.dtype != np.uint8
    if not deep and samples.alpha is None:
        return samples.colour
    low, high = (levels or own_levels(survey(samples))) if deep else (0, 255)
    scaled = np.empty(samples.colour.shape, np.uint8)
    for rows in strips(*samples.colour.shape[:2]):
        values = samples.measured(rows, np.float64).clip(low, high) if deep else samples.colour[rows]
        fractions = np.nan_to_num((values - low) / (high - low), copy=False)
        if samples.alpha is not None:
            fractions = 1 - (1 - fractions) * (samples.alpha[rows] / samples.opaque).clip(0, 1)
        scaled[rows] = np.rint(255 * fractions)
    return scaled


def survey(samples: Samples) -> Survey | None:
    """None if the image holds no measurement."""
    colour = samples.colour
    parts, exact = list(strips(*colour.shape[:2])), np.result_type(colour.dtype, np.float32)
    # Zeros are the usual margin of a scene, but where they are the most, they are its background.
    doubtful = _SATURATED + ((0,) if 2 * np.count_nonzero(colour) > colour.size else ())
    step = colour.size // 2**16 | 1

    def measured(rows: slice) -> np.ndarray:
        values = samples.measured(rows, exact)
        values[~(np.abs(values) < _HUGE) | np.isin(values, np.array(_FILLS, exact))] = np.nan
        return values

    ends, picked, steps = [], [], []
    for rows in parts:
        values = measured(slice(rows.start, rows.stop + 1))
        values[np.isin(values, doubtful)] = np.nan
        picked.append(values.ravel()[::step].copy())
        steps.append(np.abs(np.diff(values[::8], axis=1)).ravel()[:: step // 8 | 1].copy())
        for within, among in ((np.minimum, np.fmax), (np.maximum, np.fmin)):
            pairs = within(values[1:], values[:-1])
            ends.append(among.reduce(within(pairs[:, 1:], pairs[:, :-1]), axis=None, initial=np.nan))
    if len(usual := np.sort(_finite(np.concatenate(picked)))):
        ends += [usual[len(usual) // 100], usual[-1 - len(usual) // 100]]
    body = _finite(np.array(ends))
    low, high = (float(body.min()), float(body.max())) if len(body) else (np.inf, -np.inf)

    strays = np.unique(np.concatenate([np.unique(v[(v < low) | (v > high)]) for v in map(measured, parts)]))
    if not len(body) and not len(strays):
        return None
    if len(strays) > 3 * _KEPT:
        strays = np.concatenate([strays[:_KEPT], strays[:: len(strays) // _KEPT], strays[-_KEPT:]])
    differences = _finite(np.concatenate(steps))
    noise = float(np.median(differences)) if len(differences) else 0.0
    return Survey(low, high, strays.astype(np.float64), noise, colour.dtype.kind in "bf")


def shared_levels(surveys: Sequence[Survey]) -> Levels:
    """One scale for all these images."""
    low, high = extent(surveys)
    customary = _customary(low, high, any(each.fractional for each in surveys))
    return customary if customary and (low == high or 2 * (high - low) >= customary.high) else _stretched(low, high)


def own_levels(found: Survey | None) -> Levels:
    if found is None:
        return Levels(0.0, 1.0)
    low, high = extent([found])
    return _customary(low, high, found.fractional) or _stretched(low, high)


def _customary(low: float, high: float, fractional: bool) -> Levels | None:
    """The scale of an ordinary picture in a wider type, if the values fit one."""
    return Levels(0.0, 1.0 if high <= 1 and fractional else 255.0) if low >= 0 and high <= 255 else None


def _stretched(low: float, high: float) -> Levels:
    return Levels(low, high) if low < high else Levels(min(low, 0.0), max(high, 0.0))


def extent(surveys: Sequence[Survey]) -> tuple[float, float]:
    """The least and the greatest value that is no outlier."""
    strays = np.concatenate([each.strays for each in surveys])
    bodies = [each for each in surveys if each.low <= each.high]
    if not bodies:
        return float(strays.min()), float(strays.max())
    lows, highs = np.sort([each.low for each in bodies]), np.sort([each.high for each in bodies])
    low, high = float(lows[0]), float(highs[-1])
    if len(bodies) >= 3:
        few = -(-len(bodies) // 20)
        most = float(lows[few]), float(highs[-1 - few])
        # Where most images show nothing but noise, the few that differ are those with the objects.
        if most[1] - most[0] > 12 * np.median([each.noise for each in bodies]):
            low, high = _widened(*most, np.concatenate([lows, highs]), gap=8)
    if low == high:  # there is no picture for an outlier to flatten
        return float(strays.min(initial=low)), float(strays.max(initial=high))
    reach = 3 * (high - low)
    return _widened(low, high, strays[(strays >= low - reach) & (strays <= high + reach)], gap=1)


def _widened(low: float, high: float, values: np.ndarray, gap: float) -> tuple[float, float]:
    """The range with `values` taken in, from the nearest on, up to a gap of `gap` times its width so far."""

    def upwards(start: float, end: float, others: np.ndarray) -> float:
        chain = np.concatenate([[end], np.sort(others[others > end])])
        return float(chain[np.argmax(np.append(np.diff(chain) > gap * (chain[:-1] - start), True))])

    return -upwards(-high, -low, -values) + 0.0, upwards(low, high, values)


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]
