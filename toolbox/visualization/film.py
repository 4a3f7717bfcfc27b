"""Pictures written as the frames of a video."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from toolbox.deferred import av
from toolbox.errors import ToolboxError, one_line

# MPEG-4's limits
_LONGEST_SIDE, _MOST_TICKS = 8190, 65535


class Film:
    """An MP4 file, as large as its first picture. It is whole once `close` returns, and else ToolboxError is raised."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate = path, rate
        self._stream: av.VideoStream | None = None
        self._failure: ToolboxError | None = None

    def add(self, picture: np.ndarray) -> None:
        with self._writing():
            stream = self._stream or self._start(picture.shape[1], picture.shape[0])
            pixels = cv2.resize(picture, (stream.width, stream.height)).astype(np.uint8, copy=False)
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            self._file.mux(stream.encode(frame))

    def close(self) -> None:
        with self._writing():
            if self._stream is not None:
                self._file.mux(self._stream.encode(None))
                self._file.close()
                self._stream = None

    def _start(self, width: int, height: int) -> "av.VideoStream":
        self._file = av.open(str(self.path.absolute()), "w", format="mp4")
        rate = 1 / Fraction(1 / self.rate).limit_denominator(_MOST_TICKS)
        stream = self._stream = self._file.add_stream("mpeg4", rate, options={"qmin": "3", "qmax": "3"})
        scale = min(_LONGEST_SIDE / max(width, height), 1)
        stream.width, stream.height = (max((round(side * scale) + 1) // 2 * 2, 2) for side in (width, height))
        return stream

    @contextmanager
    def _writing(self) -> Iterator[None]:
        if self._failure is not None:
            raise self._failure
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            self._failure = ToolboxError(f"Could not write the video {self.path}: {one_line(error)}.")
            if self._stream is not None:
                with suppress(av.FFmpegError, OSError):
                    self._file.close()
            raise self._failure from None
