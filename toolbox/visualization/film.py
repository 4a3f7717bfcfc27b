"""Pictures written as the frames of a video."""

from pathlib import Path

import cv2
import numpy as np

from toolbox.errors import ToolboxError


class Film:
    """An MP4 file, as large as its first picture. Close it when done."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate = path, rate
        self._writer: cv2.VideoWriter | None = None

    def add(self, picture: np.ndarray) -> None:
        if self._writer is None:
            self._size = (picture.shape[1] + 1) // 2 * 2, (picture.shape[0] + 1) // 2 * 2  # MPEG-4 wants even sides
            self._writer = cv2.VideoWriter(str(self.path), cv2.VideoWriter.fourcc(*"mp4v"), self.rate, self._size)
            if not self._writer.isOpened():
                raise ToolboxError(f"Could not write {self.path}. With --json and no --out, no video is written.")
        self._writer.write(cv2.cvtColor(cv2.resize(picture, self._size), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
