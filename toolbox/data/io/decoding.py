"""The samples of an opened image, at their full depth."""

from contextlib import nullcontext
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile

from toolbox.data.io.image_files import Opened, without_pillow_limit
from toolbox.data.io.levels import Samples, strips
from toolbox.data.io.rasters import read_bands
from toolbox.data.io.tiff import TiffHeader, nodata_of, states_alpha

_LARGE = 2**26  # pixels up to which Pillow's limit is no bar, so that threads need not wait to lift it


def orientation_of(image: Image.Image | TiffHeader) -> int:
    """EXIF's 1 to 8."""
    try:
        # The PNG subclass would decode all the pixels in search of a late tag.
        tags = image.tag_v2 if isinstance(image, TiffHeader) else Image.Image.getexif(image)
        value = tags.get(ExifTags.Base.Orientation, 1)
    except Exception:  # viewers show a photo with damaged EXIF as it is stored, so it was labelled that way
        return 1
    return int(value) if value in range(1, 9) else 1


def orientation_left(image: Image.Image | TiffHeader) -> int:
    """The turn that remains after decoding: Pillow turns a TIFF by itself."""
    return 1 if isinstance(image, Image.Image) and image.format == "TIFF" else orientation_of(image)


def is_deep(image: Opened, file: IO[bytes]) -> bool:
    """Whether its samples are other than 8-bit."""
    return image.deep if isinstance(image, TiffHeader) else _is_deep_grey(image) or _is_deep_colour(image, file)


def decode(image: Opened, file: IO[bytes]) -> Samples:
    if isinstance(image, TiffHeader):
        return Samples.of(read_bands(file, image.format, image.channels), nodata_of(image.tag_v2))
    if _is_deep_colour(image, file):  # of which Pillow keeps only the high byte
        return _with_colour_key(Samples.of(read_bands(file, str(image.format))), image)
    return decode_with_pillow(image)


def decode_with_pillow(image: Image.Image) -> Samples:
    if not image.width or not image.height:
        raise OSError("it has no pixels")
    with without_pillow_limit() if image.width * image.height >= _LARGE else nullcontext():
        image.load()
    width, height = image.size
    parts, transparent = list(strips(height, width)), _is_transparent(image)
    if len(parts) == 1:
        values = _values(image, transparent)
    else:
        first = _values(image.crop((0, 0, 1, 1)), transparent)
        values = np.empty((height, width, *first.shape[2:]), first.dtype)
        for rows in parts:
            values[rows] = _values(image.crop((0, rows.start, width, rows.stop)), transparent)
    samples = Samples.of(values, nodata_of(getattr(image, "tag_v2", {})))
    return _with_colour_key(samples, image) if _is_deep_grey(image) else samples


def _with_colour_key(samples: Samples, image: Image.Image) -> Samples:
    if "transparency" not in image.info:
        return samples
    return samples._replace(alpha=(samples.colour != image.info["transparency"]).any(2, keepdims=True), opaque=1)


def _values(image: Image.Image, transparent: bool) -> np.ndarray:
    if _is_deep_grey(image) or (image.mode in ("RGB", "L") and not transparent):
        return np.asarray(image)
    if not transparent:
        return np.asarray(image.convert("RGB"))
    colours = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), colours).convert("RGB"))


def _is_transparent(image: Image.Image) -> bool:
    return image.has_transparency_data and (not hasattr(image, "tag_v2") or states_alpha(image.tag_v2))


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _is_deep_colour(image: ImageFile.ImageFile, file: IO[bytes]) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "JPEG2000":
        file.seek(0)
        segment = file.read(2**20).partition(b"\xff\x4f\xff\x51")[2]  # SIZ, which has the first channel's bits less one
        return len(segment) > 38 and segment[38] & 0x7F > 7
    return image.format == "PNG" and any(";16B" in str(tile[3]) for tile in image.tile[:1])
