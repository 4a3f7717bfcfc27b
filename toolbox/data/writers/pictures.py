"""How an image reaches a converted dataset: byte for byte, unless other tools would misread or refuse it."""

import os
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from toolbox.data.formats.parsing import file_errors
from toolbox.data.io.image_files import opened
from toolbox.data.io.images import deep_samples, read_header, read_image
from toolbox.data.io.levels import Levels
from toolbox.data.io.orientation import turn_pixels
from toolbox.data.io.rasters import Raster, is_raster
from toolbox.errors import InputError

_JPEG = (".jpg", ".jpeg", ".jfif")
_TIFF = (".tif", ".tiff")
_WIDELY_READ = (*_JPEG, *_TIFF, ".png", ".bmp", ".webp")
_OPENCV_TIFF = {
    ExifTags.Base.Compression: (1, 2, 3, 4, 5, 7, 8, 32773, 32946),  # none, fax, LZW, JPEG, Deflate and PackBits
    ExifTags.Base.BitsPerSample: (1, 8, 16),
    ExifTags.Base.SampleFormat: (1,),  # unsigned integers
    ExifTags.Base.SamplesPerPixel: (1, 2, 3, 4),
}


class Copy(NamedTuple):
    suffix: str
    redrawn: bool
    decoded: bool = False  # whether by us, since cv2.imread cannot
    as_geotiff: bool = False


def plan_copy(source: str, for_opencv: bool) -> Copy:
    """Tools disagree on whether EXIF applies, except to a TIFF. On upright pixels they cannot."""
    suffix = os.path.splitext(source)[1]
    kind = suffix.lower()
    try:
        raster = Raster(source) if is_raster(source) and os.path.isfile(source) else None
    except (OSError, InputError):
        raster = None
    if raster and (raster.picture_bands is None or kind == ".vrt" or (kind == ".jp2" and raster.georeference)):
        return Copy(suffix, False) if kind in _TIFF else Copy(".tif", True, as_geotiff=True)
    try:
        turned = read_header(source).orientation != 1 and kind not in _TIFF
        if for_opencv and kind not in _JPEG and _is_unusual_tiff(source):
            return Copy(".png", True, True)
    except InputError:
        return Copy(suffix if kind in _WIDELY_READ else ".png", False)
    if kind in _JPEG:
        return Copy(".jpg" if kind == ".jfif" else suffix, turned)
    if kind in _WIDELY_READ and not turned:
        return Copy(suffix, False)
    samples = _deep_samples(source)
    fits_png = samples is None or samples.dtype == np.uint16
    return Copy(".png" if fits_png or for_opencv else ".tif", True, for_opencv and not fits_png)


def _is_unusual_tiff(source: str) -> bool:
    with opened(source) as (image, _):
        tags = getattr(image, "tag_v2", {})
        return not all(np.isin(tags.get(tag, 1), usual).all() for tag, usual in _OPENCV_TIFF.items())


def redraw(source: str, path: Path, copy: Copy, levels: Levels | None) -> None:
    """Upright. Samples of more than 8 bits keep their values if the file can hold them, or else go by `levels`."""
    if copy.as_geotiff:
        from rasterio import shutil

        shutil.copy(source, path, driver="GTiff", tiled=True, compress="deflate", bigtiff="if_safer")
        return
    jpeg = copy.suffix.lower() in _JPEG
    samples = None if jpeg else deep_samples(source) if copy.decoded else _deep_samples(source)
    if samples is None or (copy.decoded and samples.dtype != np.uint16):
        Image.fromarray(read_image(source, levels)).save(path, "JPEG" if jpeg else "PNG", quality=95, subsampling=0)
        return
    upright = samples[..., ::-1] if copy.decoded else turn_pixels(samples, read_header(source).orientation)
    path.write_bytes(cv2.imencode(copy.suffix, upright)[1].tobytes())


def _deep_samples(source: str) -> np.ndarray | None:
    """As they are stored, or None if they have 8 bits."""
    with file_errors(Path(source)):
        samples = cv2.imdecode(np.fromfile(source, np.uint8), cv2.IMREAD_UNCHANGED)
    return None if samples is None or samples.dtype == np.uint8 else samples
