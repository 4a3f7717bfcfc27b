"""Which files are images, and opening one as far as its header, or saying why that cannot be done."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from toolbox.data.io.tiff import TiffHeader
from toolbox.data.limits import MAX_PIXELS, MAX_RASTER_PIXELS, check_pixels
from toolbox.errors import InputError, one_line

# By Pillow's names.
_READ = {
    "JPEG": (".jpg", ".jpeg", ".jfif", ".jpe", ".mpo"),
    "PNG": (".png", ".apng"),
    "BMP": (".bmp",),
    "TIFF": (".tiff", ".tif"),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "PPM": (".pgm", ".ppm", ".pbm", ".pnm"),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2", ".j2k", ".jpf", ".jpx"),
    "PCX": (".pcx",),
    "QOI": (".qoi",),
    "TGA": (".tga",),
}
_RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw")
# These count as images too, so that they are refused and not passed over. Each with its suffixes and its marks.
_UNREAD = {
    "HEIC": ((".heic", ".heif", ".hif"), (b"ftyphei", b"ftyphev", b"ftypmif1")),
    "JPEG XL": ((".jxl",), (b"\x0cJXL ",)),
    "JPEG XR": ((".jxr",), (b"II\xbc\x01",)),
    "OpenEXR": ((".exr",), (b"v/1\x01",)),
    "DICOM": ((".dcm", ".dicom"), (b"\0DICM",)),
    "Camera raw": (_RAW, ()),
}
IMAGE_SUFFIXES = tuple(
    suffix for suffixes in (*_READ.values(), [".vrt"], *(each[0] for each in _UNREAD.values())) for suffix in suffixes
)

_HARMLESS = 2**25  # pixels up to which decoding shows soon enough whether a file holds them
_MOST_PER_BYTE = {"JPEG": 512, "MPO": 512, "BMP": 1024, "GIF": 4096, "PPM": 8, "PCX": 256, "QOI": 62, "TGA": 512}
_TIFF_RATIOS = {1: 1, 5: 4096, 8: 1032, 32773: 64, 32946: 1032}  # by compression
_limit_lock = threading.RLock()

Opened = ImageFile.ImageFile | TiffHeader


class Encoded(NamedTuple):
    """An image file that is not on disk by itself."""

    name: str
    content: IO[bytes]


ImageFileSource = str | os.PathLike[str] | Encoded


@contextmanager
def without_pillow_limit() -> Iterator[None]:
    """Pillow refuses images as large as aerial scenes, and has only a global setting for that."""
    with _limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def blaming(name: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{name}: no such image.") from None
    except MemoryError:
        raise InputError(f"{name}: there is not enough memory to decode it. Cut the image into parts.") from None
    except Exception as error:  # decoders raise nearly every type on damaged bytes
        raise InputError(f"{name}: cannot read the image: {one_line(error)}. Replace the file.") from error


@contextmanager
def opened(source: ImageFileSource) -> Iterator[tuple[Opened, IO[bytes]]]:
    """The image and its file. Whatever goes wrong within becomes an InputError that names it."""
    if isinstance(source, Encoded):
        with blaming(source.name):
            yield _open(source.content, source.name), source.content
    else:
        with blaming(source), open(source, "rb") as file:
            yield _open(file, os.fspath(source)), file


def _open(file: IO[bytes], name: str) -> Opened:
    file.seek(0)
    start, lower = file.read(160), name.lower()
    if lower.endswith(_RAW):  # most would open as a TIFF, and give their thumbnail
        raise _unidentified(name, start)
    image: Opened | None = TiffHeader.open(file, name)
    if image is None:
        # TGA has no mark of its own, so that much else would pass for it.
        formats = [kind for kind in _READ if kind != "TGA" or lower.endswith(".tga")]
        try:
            with without_pillow_limit():
                image = Image.open(file, formats=formats)
        except UnidentifiedImageError:
            raise _unidentified(name, start) from None
    width, height = image.size
    check_pixels(name, image.size, MAX_RASTER_PIXELS if image.format == "TIFF" else MAX_PIXELS)
    if width * height > _HARMLESS and width * height > (length := file.seek(0, io.SEEK_END)) * _densest(image, start):
        raise InputError(
            f"{name}: it states {width} x {height} pixels, which its {length:,} bytes cannot hold."
            " It is cut short or damaged. Replace the file."
        )
    return image


def _densest(image: Opened, start: bytes) -> float:
    """The most pixels that a byte of this file can stand for."""
    if image.format == "PNG":
        bits = start[24] * {2: 3, 4: 2, 6: 4}.get(start[25], 1)
        return 1032 * 8 / bits  # Deflate's best ratio
    tags = getattr(image, "tag_v2", {})
    if tags and all(tags.get(Tag.TileByteCounts) or tags.get(Tag.StripByteCounts, ())):  # not a sparse file
        ratio = _TIFF_RATIOS.get(tags.get(Tag.Compression, 1), 2**16)
        return float(ratio * 8 / tags.get(Tag.BitsPerSample, (1,))[0])
    # The others have no such bound, but only a blank image comes near this one.
    return _MOST_PER_BYTE.get(image.format or "", 2**16)


def _unidentified(name: str, start: bytes) -> InputError:
    for kind, (suffixes, marks) in _UNREAD.items():
        if name.lower().endswith(suffixes) or (b"avif" not in start and any(mark in start for mark in marks)):
            return InputError(f"{name}: {kind} images cannot be read. Put a JPEG, PNG or TIFF copy in its place.")
    return InputError(f"{name}: damaged, or not a grey or colour image in one of {', '.join(_READ)}.")
