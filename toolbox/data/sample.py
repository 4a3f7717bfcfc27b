"""One image on its way through a pipeline."""

from dataclasses import dataclass, field, replace

import numpy as np

from toolbox.structures import Fields

Size = tuple[int, int]
"""Width and height in pixels."""


@dataclass(frozen=True)
class Sample:
    """Objects stay four corners until a batch is made, so no transform needs to know the box type."""

    image: np.ndarray  # [H, W, 3] uint8 RGB, or float32 with a model's own bands. At first it may be a `Scene`
    corners: np.ndarray  # [G, 4, 2]
    labels: np.ndarray  # [G]
    ignored: np.ndarray  # [G]
    original_size: Size
    matrix: np.ndarray = field(default_factory=lambda: np.eye(3))  # from the original image to this one
    fields: Fields = field(default_factory=Fields)

    @staticmethod
    def unlabelled(image: np.ndarray) -> "Sample":
        size = image.shape[1], image.shape[0]
        return Sample(image, np.zeros((0, 4, 2)), np.zeros(0, np.int64), np.zeros(0, bool), size)

    @property
    def size(self) -> Size:
        return self.image.shape[1], self.image.shape[0]

    def moved(self, matrix: np.ndarray, image: np.ndarray) -> "Sample":
        """With its objects taken by a 3 x 3 `matrix` into `image`."""
        corners = self.corners @ matrix[:2, :2].T + matrix[:2, 2]
        fields = self.fields.transformed(matrix, (image.shape[1], image.shape[0]))
        return replace(self, image=image, corners=corners, matrix=matrix @ self.matrix, fields=fields)

    def shrunk(self, factor: int) -> "Sample":
        """For an image that was decoded at a `factor` less, while the objects are as labelled."""
        width, height = self.size
        smaller = self.moved(np.diag([1 / factor, 1 / factor, 1]), self.image)
        return replace(smaller, original_size=(width * factor, height * factor))

    def keep_objects(self, keep: np.ndarray) -> "Sample":
        return replace(
            self,
            corners=self.corners[keep],
            labels=self.labels[keep],
            ignored=self.ignored[keep],
            fields=self.fields.take(keep),
        )
