"""Every image, however it comes, becomes upright 8-bit RGB, or a model's own bands, under one policy."""

import hashlib
import os
import random
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, TiffImagePlugin

from toolbox import storage
from toolbox.data.io.bands import Bands
from toolbox.data.io.decoding import decode, decode_with_pillow, is_deep, orientation_left, orientation_of
from toolbox.data.io.folders import walk
from toolbox.data.io.image_files import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from toolbox.data.io.image_files import Encoded, ImageFileSource, blaming, opened
from toolbox.data.io.levels import Levels, Samples, Survey, shared_levels, survey, to_8_bits
from toolbox.data.io.orientation import turn_pixels, turn_size
from toolbox.data.io.rasters import PART, Raster, is_raster
from toolbox.data.io.tiff import TiffHeader
from toolbox.data.limits import MAX_RASTER_PIXELS, check_pixels
from toolbox.errors import InputError

_JPEG = (".jpg", ".jpeg", ".jfif")
_ALWAYS_8_BITS = (*_JPEG, ".bmp", ".gif", ".webp", ".avif")
# A dataset's scale comes from this many headers and deep images at most, and from fewer images if they are large.
_HEADERS, _SURVEYS, _FEWEST_SURVEYS, _SURVEYED_PIXELS = 2048, 256, 8, 2**27
_ONLY_GDAL = (".vrt", PART)

Scale = Levels | Bands
"""What a model knows of the samples that are not 8-bit RGB."""


class Header(NamedTuple):
    stored_size: tuple[int, int]  # width and height before EXIF turns the image
    orientation: int  # EXIF's 1 to 8

    @property
    def size(self) -> tuple[int, int]:
        return turn_size(self.stored_size, self.orientation)


def read_image(source: ImageFileSource | Image.Image | np.ndarray, levels: Scale | None = None) -> np.ndarray:
    """[H, W, 3] uint8 RGB, upright and writable, from a path, a PIL image or an array.

    An array is [H, W] or [H, W, C]: grey, grey and alpha, RGB or RGBA. What is transparent lies on white.
    Samples that are not 8-bit are mapped by `levels`, or without them by a scale of the image's own.
    With `Bands` as the `levels`, the result is theirs.
    """
    if isinstance(levels, Bands):
        samples, names = stored_samples(source, levels.count)
        place = source if isinstance(source, str | os.PathLike) else "The image"
        levels.check(place, samples.colour.shape[2], samples.colour.dtype, names)
        nodata = levels.nodata if isinstance(source, np.ndarray) else samples.nodata
        samples = samples._replace(colour=samples.colour[..., np.subtract(levels.used, 1)], nodata=nodata)
        levels.check_values(place, samples)
        return levels.scaled(samples)
    if raster := _gdals_own(source):
        with blaming(raster.path):
            check_pixels(raster.path, raster.size)
            return raster_pixels(raster.samples((0, 0, *raster.size), bands_of(raster, levels)), levels)
    if isinstance(source, np.ndarray):
        return _rgb(_from_array(source), levels)
    if isinstance(source, Image.Image):
        return _from_pillow(source, levels)
    if not isinstance(source, str | os.PathLike | Encoded):
        raise InputError(f"An image is a path, a PIL image or a NumPy array, not {type(source).__name__}.")
    with opened(source) as (image, file):
        name = source.name if isinstance(source, Encoded) else source
        check_pixels(name, image.size)
        if isinstance(image, TiffHeader) and not image.is_picture:
            raise _no_picture(name, image.channels)
        orientation, samples = orientation_left(image), decode(image, file)
        del image  # frees Pillow's copy before the next one is made
        return turn_pixels(_rgb(samples, levels), orientation)


class Shrunk(NamedTuple):
    pixels: np.ndarray
    factor: int
    content: bytes  # of the file


def read_shrunk(path: str | os.PathLike[str], allowed: Callable[[tuple[int, int]], int]) -> Shrunk | None:
    """A JPEG that its decoder has shrunk by the factor that is `allowed` for its size, if that is above 1."""
    if not os.fspath(path).lower().endswith(_JPEG):
        return None
    with opened(path) as (image, file):
        if not isinstance(image, JpegImagePlugin.JpegImageFile):
            return None
        (width, height), factor = image.size, allowed(turn_size(image.size, orientation_of(image)))
        if factor == 1 or not image.draft(None, (width // factor, height // factor)):
            return None
        image.load()  # here, where a fault is put down to the file
        file.seek(0)
        return Shrunk(read_image(image), factor, file.read())


def stored_samples(
    source: ImageFileSource | Image.Image | np.ndarray, count: int | None = None
) -> tuple[Samples, Sequence[str]]:
    """Upright, with the bands that are not alpha, of which `count` are expected, and any names that those have."""
    if isinstance(source, np.ndarray):
        if source.ndim not in (2, 3) or not source.size or source.dtype.kind not in "buif":
            raise InputError(f"An image array holds numbers as [H, W, bands], not {source.dtype} as {source.shape}.")
        return Samples(np.atleast_3d(source)), ()
    if isinstance(source, Image.Image):
        return decode_with_pillow(source), ()
    raster = None
    if isinstance(source, str | os.PathLike) and is_raster(source):
        orientation = read_header(source).orientation
        with suppress(OSError):  # Pillow then reads it, or says why not
            raster = Raster(source)
    if raster and not raster.has_palette:
        with blaming(raster.path):
            check_pixels(raster.path, raster.size)
            raster.expect(count)
            samples, names = raster.samples((0, 0, *raster.size), raster.bands), raster.names
    else:
        with opened(source) as (image, file):
            orientation, samples, names = orientation_left(image), decode(image, file), []
    alpha = None if samples.alpha is None else turn_pixels(samples.alpha, orientation)
    return samples._replace(colour=turn_pixels(samples.colour, orientation), alpha=alpha), names


def bands_of(raster: Raster, scale: Scale | None) -> list[int]:
    """The numbers of those that a model with this `scale` sees."""
    if isinstance(scale, Bands):
        raster.expect(scale.count)
        scale.check(raster.path, len(raster.bands), raster.dtype, raster.names)
        return [raster.bands[band - 1] for band in scale.used]
    if raster.picture_bands is None:
        raise _no_picture(raster.path, len(raster.bands))
    return raster.picture_bands


def raster_pixels(samples: Samples, scale: Scale | None) -> np.ndarray:
    """A map's alpha says where there is data, and is not laid on white."""
    return scale.scaled(samples) if isinstance(scale, Bands) else _rgb(samples._replace(alpha=None), scale)


def _gdals_own(source: object) -> Raster | None:
    """For files that Pillow does not know, and JPEG 2000 files that are no pictures."""
    name = os.fspath(source).lower() if isinstance(source, str | os.PathLike) else ""
    if name.endswith(_ONLY_GDAL):
        with blaming(source):
            return Raster(str(source))
    with suppress(OSError):
        if name.endswith(".jp2") and ((raster := Raster(str(source))).georeference or len(raster.bands) not in (1, 3)):
            return raster
    return None


def _no_picture(name: object, bands: int) -> InputError:
    return InputError(
        f"{name}: it has {bands} bands, where a grey or colour picture is needed. Only a detector that was trained on"
        " such images takes them. Choose three with `gdal_translate -b 3 -b 2 -b 1`, or the like."
    )


def fit_levels(
    paths: Iterable[str | os.PathLike[str]], locate: Callable[[str], ImageFileSource] = str
) -> Levels | None:
    """One scale for a dataset, from a sample of its images that their order does not change. None if all are 8-bit.

    `locate` is for names that are not those of files. Unreadable images are left for their next reader to report.
    """
    names = sorted({name for path in paths if not (name := os.fspath(path)).lower().endswith(_ALWAYS_8_BITS)})
    surveys: list[Survey] = []
    pixels = 0
    for name in random.Random(0).sample(names, min(len(names), _HEADERS)):
        with suppress(InputError), opened(locate(name)) as (image, file):
            is_picture = getattr(image, "is_picture", True) and image.size[0] * image.size[1] <= 4 * _SURVEYED_PIXELS
            if is_picture and is_deep(image, file) and (found := survey(decode(image, file))):
                surveys.append(found)
                pixels += image.size[0] * image.size[1]
        if len(surveys) >= (_FEWEST_SURVEYS if pixels >= _SURVEYED_PIXELS else _SURVEYS):
            break
    return shared_levels(surveys) if surveys else None


def deep_samples(source: ImageFileSource) -> np.ndarray | None:
    """[H, W, 1 or 3], upright and not scaled. None for an 8-bit image, which is not decoded."""
    with opened(source) as (image, file):
        return turn_pixels(decode(image, file).colour, orientation_left(image)) if is_deep(image, file) else None


def read_header(source: ImageFileSource) -> Header:
    if raster := _gdals_own(source):
        check_pixels(raster.path, raster.size, MAX_RASTER_PIXELS)
        return Header(raster.size, 1)
    with opened(source) as (image, _):
        size = image.size
        if isinstance(image, TiffImagePlugin.TiffImageFile):  # whose size Pillow may have turned already
            size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
        return Header(size, orientation_of(image))


def image_size(source: ImageFileSource) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    return read_header(source).size


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Every image in or below `folder`, sorted. Hidden files and `__MACOSX` are passed over."""
    return sorted(place / name for place, names in walk(Path(folder)) for name in names if is_image(name))


def unpack_image(content: bytes, name: str) -> str:
    """The path in the cache of an image that lay inside a label file. Its name is as near to `name` as is safe."""
    name = re.sub(r'[<>:"|?*\x00-\x1f\ud800-\udfff]', "_", re.split(r"[/\\]", name)[-1]).lstrip(".")
    name = name.encode()[-200:].decode(errors="ignore")
    if not is_image(name):
        name = (name or "image") + (".png" if content.startswith(b"\x89PNG") else ".jpg")
    path = storage.cache_folder("embedded", hashlib.sha256(content).hexdigest()) / name
    if not os.path.isfile(path) or path.stat().st_size != len(content):
        storage.write_atomically(path, content)
    return str(path)


def _from_pillow(image: Image.Image, levels: Levels | None) -> np.ndarray:
    name = str(getattr(image, "filename", "") or "the PIL image")
    with blaming(name):
        file = image.fp if isinstance(image, ImageFile.ImageFile) and image.tile else None
        if file and image.format in ("PNG", "TIFF") and not image.tell():
            # It is still no more than its file, some kinds of which Pillow would misread.
            return read_image(Encoded(name, file), levels)
        orientation = orientation_left(image)
        return turn_pixels(_rgb(decode_with_pillow(image), levels), orientation)


def _from_array(array: np.ndarray) -> Samples:
    if array.ndim not in (2, 3) or array.shape[2:] > (4,) or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            "An image array holds numbers as [H, W] or [H, W, C] with 1 to 4 channels,"
            f" not {array.dtype} as {list(array.shape)}."
        )
    samples = Samples.of(array)
    if samples.alpha is None or array.dtype == np.uint8:
        return samples
    # The type does not say what is opaque. A channel that peaks at no such value is another band, and is left out.
    peak = float(samples.alpha.max())
    return samples._replace(opaque=peak) if peak in (1, 255, 65535) else Samples(samples.colour)


def _rgb(samples: Samples, levels: Levels | None) -> np.ndarray:
    pixels = to_8_bits(samples, levels)
    if pixels.shape[2] == 1:
        return np.concatenate([pixels] * 3, 2, out=np.empty((*pixels.shape[:2], 3), np.uint8))
    return np.require(pixels, requirements=["C", "W"])
