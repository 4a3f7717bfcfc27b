"""The frames of a video file."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from toolbox.errors import InputError

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
USUAL_RATE = 25.0


class Video:
    """Iterate over it once, for upright RGB frames."""

    def __init__(self, path: Path, name: str) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # or FFmpeg adds lines of its own to our one
        self.name, self._capture = name, cv2.VideoCapture(str(path.absolute()))
        if not self._capture.isOpened():
            raise InputError(f"{name}: it is damaged, or not a video that OpenCV can read. Convert it to MP4.")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < 1e4 else USUAL_RATE
        self.stated_frames = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def __iter__(self) -> Iterator[np.ndarray]:
        count = 0
        try:
            while (frame := self._capture.read()[1]) is not None:
                count += 1
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        # Some containers state only a duration, from which the count is an estimate.
        if count < max(0.9 * self.stated_frames, 1):
            raise InputError(f"{self.name}: {count} of its {self.stated_frames} frames could be read. Is it cut short?")
