"""One image on its way through a pipeline."""

from dataclasses import dataclass, field, replace

import numpy as np

Size = tuple[int, int]
"""Width and height in pixels."""


@dataclass(frozen=True)
class Sample:
    """Objects stay four corners until a batch is made, so no transform needs to know the box type."""

    image: np.ndarray  # [H, W, 3], uint8 RGB
    corners: np.ndarray  # [G, 4, 2]
    labels: np.ndarray  # [G]
    ignored: np.ndarray  # [G]
    original_size: Size
    matrix: np.ndarray = field(default_factory=lambda: np.eye(3))  # from the original image to this one
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # each [G, ...]

    @staticmethod
    def unlabelled(image: np.ndarray) -> "Sample":
        size = image.shape[1], image.shape[0]
        return Sample(image, np.zeros((0, 4, 2)), np.zeros(0, np.int64), np.zeros(0, bool), size)

    @property
    def size(self) -> Size:
        return self.image.shape[1], self.image.shape[0]

    def keep_objects(self, keep: np.ndarray) -> "Sample":
        extras = {name: values[keep] for name, values in self.extras.items()}
        return replace(
            self,
            corners=self.corners[keep],
            labels=self.labels[keep],
            ignored=self.ignored[keep],
            extras=extras,
        )
