"""The pixels of a split's samples, each file decoded once for as long as there is room."""

import cv2
import numpy as np

from toolbox.data.headers import for_each_file
from toolbox.data.io.cache import PixelCache
from toolbox.data.io.images import image_size, read_image
from toolbox.data.straightening import straightened_sizes
from toolbox.tasks.classification.labels import ClassLabels


class Crops:
    """`crops[i]`: sample i, shrunk if a side is over `max_side`. It is the same whether cached or not."""

    def __init__(self, labels: ClassLabels, max_side: int | None, limit: int) -> None:
        self.labels = labels
        if labels.boxes is None:  # this also finds a file that is no image before training starts
            full = np.array(for_each_file(image_size, labels.paths.tolist()))
        else:
            full = straightened_sizes(labels.boxes)
        scales = np.minimum((max_side or np.inf) / full.max(1, keepdims=True), 1)
        self.sizes = (full * scales).round().clip(1).astype(np.int64)  # [N, 2]
        self._cache = PixelCache(self.sizes, limit)
        self._files = np.cumsum(np.concatenate([[0], labels.paths[1:] != labels.paths[:-1]]))
        self._latest: tuple[int, np.ndarray] | None = None

    def __getitem__(self, index: int) -> np.ndarray:
        if self._cache.lacks(index):  # its file is decoded once for all the objects in it
            first, end = self._files.searchsorted([self._files[index], self._files[index] + 1])
            for sibling in filter(self._cache.lacks, range(first, end)):
                self._cache.get(sibling, self._cut)
        return self._cache.get(index, self._cut).copy()

    def _cut(self, index: int) -> np.ndarray:
        if self._latest is None or self._latest[0] != self._files[index]:
            self._latest = self._files[index], read_image(str(self.labels.paths[index]), self.labels.levels)
        picture = self.labels.cut(self._latest[1], index)
        return cv2.resize(picture, self.sizes[index].tolist(), interpolation=cv2.INTER_AREA)
