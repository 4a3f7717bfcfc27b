"""Pictures written to disk, without a second copy of a huge one in memory."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from toolbox.errors import InputError, ToolboxError, one_line

BAND = 2**22  # bytes of a picture handled at a time
HUGE = 2**26  # bytes


def save_picture(path: str | Path, picture: np.ndarray) -> None:
    """Write in the format that the suffix names, and make the folder if need be."""
    path = Path(path)
    suffix = path.suffix.lower()
    if not (suffix.isascii() and cv2.haveImageWriter(suffix)):
        raise InputError(f"{path}: the suffix names no picture format. Use .jpg or .png.")
    parts = _png(picture) if suffix == ".png" else [_encoded(path, picture)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(parts)
    except OSError as error:
        raise ToolboxError(f"Could not write {path}: {one_line(error)}.") from error


def _encoded(path: Path, picture: np.ndarray) -> memoryview:
    # Halving the colour resolution, as JPEG does by default, smears thin coloured lines.
    sharp = [
        cv2.IMWRITE_JPEG_QUALITY,
        90,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    suffix = path.suffix.lower()
    with _as_bgr(picture) as bgr:
        try:
            done, data = cv2.imencode(suffix, bgr, sharp if suffix in (".jpg", ".jpeg") else [])
        except cv2.error:
            done = False
    if not done:
        height, width = picture.shape[:2]
        raise ToolboxError(f"Could not write {path}: {suffix} cannot hold {width} x {height} pixels. Use .png.")
    return data.data


@contextmanager
def _as_bgr(picture: np.ndarray) -> Iterator[np.ndarray]:
    """The channels in OpenCV's order. Those of a huge picture are swapped in place, and back afterwards."""
    if picture.nbytes < HUGE or not picture.flags.writeable:
        yield cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
        return

    def swap() -> None:
        for band in _bands(picture):
            band[:] = cv2.cvtColor(band, cv2.COLOR_RGB2BGR)

    swap()
    try:
        yield picture
    finally:
        swap()


def _png(picture: np.ndarray) -> Iterator[bytes]:
    """A PNG file, piece by piece. OpenCV would hold all of it twice, and Pillow would copy the picture."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width = picture.shape[:2]
    yield b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    compressor = zlib.compressobj(6 if picture.nbytes < HUGE else 1)
    for band in _bands(picture):
        # Each row starts with the number of its filter. Filter 1 stores a pixel less the one to its left.
        steps = np.diff(band, axis=1, prepend=np.uint8(0)).reshape(len(band), -1)
        yield chunk(b"IDAT", compressor.compress(np.insert(steps, 0, 1, axis=1).tobytes()))
    yield chunk(b"IDAT", compressor.flush()) + chunk(b"IEND", b"")


def _bands(picture: np.ndarray) -> list[np.ndarray]:
    rows = max(1, BAND // picture[0].nbytes)
    return [picture[top : top + rows] for top in range(0, len(picture), rows)]
