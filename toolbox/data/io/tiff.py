"""The headers of TIFF files whose samples Pillow cannot hold, or would misread without a word."""

import io
import math
from collections.abc import Mapping
from typing import IO, Any, Self

from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

from toolbox.errors import InputError

_GDAL_NODATA = 42113
_GEOREFERENCES = (33550, 33922, 34264, 34735)


def nodata_of(tags: Mapping[int, Any]) -> float | None:
    try:
        return float(tags[_GDAL_NODATA])
    except (KeyError, TypeError, ValueError):
        return None


def states_alpha(tags: Mapping[int, Any]) -> bool:
    """A GeoTIFF's word does not count, since GDAL by default marks a fourth band as alpha, near infrared too."""
    return tags.get(Tag.ExtraSamples, (0,))[0] in (1, 2) and not any(tag in tags for tag in _GEOREFERENCES)


class TiffHeader:
    """The header of a TIFF file of measurements, in any number type."""

    format = "TIFF"

    def __init__(
        self, tags: TiffImagePlugin.ImageFileDirectory_v2, channels: int, deep: bool, is_picture: bool
    ) -> None:
        self.tag_v2, self.channels, self.deep, self.is_picture = tags, channels, deep, is_picture
        self.size = int(tags[Tag.ImageWidth]), int(tags[Tag.ImageLength])

    @classmethod
    def open(cls, file: IO[bytes], name: str) -> Self | None:
        """None for any other file, and for a TIFF that is an ordinary 8-bit picture."""
        file.seek(0)
        start = file.read(16)
        if len(start) < 16 or not start.startswith((b"II*\0", b"MM\0*", b"II+\0")):
            return None
        tags = TiffImagePlugin.ImageFileDirectory_v2(start if start[2:3] == b"+" else start[:8])
        if tags.next >= file.seek(0, io.SEEK_END):
            raise OSError("it is cut short")
        file.seek(tags.next)
        tags.load(file)
        bits, bands = set(tags.get(Tag.BitsPerSample, (1,))), tags.get(Tag.SamplesPerPixel, 1)
        colours = {0: 1, 1: 1, 2: 3}.get(tags.get(Tag.PhotometricInterpretation, 1))
        if colours is None or bits not in ({8}, {16}, {32}, {64}):
            return None
        alpha = bands == colours + 1 and tags.get(Tag.ExtraSamples, (0,))[0] in (1, 2)
        numbers = tags.get(Tag.SampleFormat, (1,))[0]  # unsigned, signed, floating, unstated, and then complex
        deep = bits != {8} or numbers not in (1, 4)
        if not deep and numbers == 1 and (colours == 3 or bands == 1 or alpha):
            return None
        if numbers > 4:
            raise InputError(f"{name}: a raster of complex numbers cannot be read. Save it as a TIFF of real numbers.")
        if bands < colours:
            raise OSError("it has fewer bands than colours")
        if len(tags.get(Tag.TileOffsets) or tags.get(Tag.StripOffsets, ())) < _chunks(tags):  # GDAL would give zeros
            raise OSError("it holds fewer pixels than it states")
        shown = colours + states_alpha(tags) if alpha else 3 if colours == 3 else bands
        return cls(tags, shown, deep, is_picture=alpha or shown in (1, 3))


def _chunks(tags: Mapping[int, Any]) -> int:
    """How many strips or tiles the image needs."""
    width, height = tags[Tag.ImageWidth], tags[Tag.ImageLength]
    across, down = tags.get(Tag.TileWidth, width), tags.get(Tag.TileLength) or tags.get(Tag.RowsPerStrip) or height
    planes = tags.get(Tag.SamplesPerPixel, 1) if tags.get(Tag.PlanarConfiguration) == 2 else 1
    return math.ceil(width / across) * math.ceil(height / down) * int(planes)
