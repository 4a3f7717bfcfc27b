"""One window on a large image."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from toolbox.data.io.bands import by_threes
from toolbox.data.io.scenes import Scene
from toolbox.deferred import Tensor, torch


@dataclass(frozen=True)
class Tile:
    window: tuple[int, int, int, int]  # x1, y1, x2, y2 in pixels of the large image
    scale: float = 1.0  # pixels of the tile per pixel of the large image

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of what `cut` returns."""
        x1, y1, x2, y2 = self.window
        return max(round((x2 - x1) * self.scale), 1), max(round((y2 - y1) * self.scale), 1)

    @property
    def matrix(self) -> Tensor:
        """[3, 3]: from the tile's pixels to the large image's, exact although `size` is rounded."""
        (x1, y1, x2, y2), (width, height) = self.window, self.size
        rows = [[(x2 - x1) / width, 0, x1], [0, (y2 - y1) / height, y1], [0, 0, 1]]
        return torch.tensor(rows, dtype=torch.float64)

    def cut(self, image: np.ndarray) -> np.ndarray:
        """From `image` [H, W, ...]: a view at scale 1, or else a resized copy of the window alone."""
        x1, y1, x2, y2 = self.window
        return self._resized(image[y1:y2, x1:x2])

    def read(self, image: np.ndarray | Scene) -> np.ndarray | None:
        """As `cut`, but None where a scene has no data."""
        if not isinstance(image, Scene):
            return self.cut(image)
        pixels = image.window(self.window, self.size if self.scale < 0.25 else None)  # or it may not fit in memory
        return None if pixels is None else self._resized(pixels)

    def _resized(self, pixels: np.ndarray) -> np.ndarray:
        if self.size == pixels.shape[1::-1]:
            return pixels
        resize = partial(
            cv2.resize, dsize=self.size, interpolation=cv2.INTER_AREA if self.scale < 1 else cv2.INTER_LINEAR
        )
        return by_threes(resize, pixels) if pixels.ndim == 3 else resize(pixels)

    def locate(self, points: np.ndarray) -> np.ndarray:
        """Points [..., 2] of the large image, in the tile's pixels."""
        low, high = np.reshape(self.window, (2, 2))
        return (points - low) * self.size / (high - low)
