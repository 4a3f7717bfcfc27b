"""What passes to and from an image classifier."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from toolbox.deferred import Tensor
from toolbox.structures.batch import Batch


@dataclass(frozen=True)
class ClassTargets:
    labels: Tensor  # [B], int64; -1 for the blank image of a process that has none

    def map(self, function: Callable[[Tensor], Tensor]) -> "ClassTargets":
        return ClassTargets(function(self.labels))


@dataclass(frozen=True)
class Classification:
    """What a classifier makes of one image."""

    probabilities: np.ndarray  # [C], float32, summing to 1
    activation: np.ndarray | None = None  # [h, w]: the evidence for `label` in each cell of the last map
    to_cells: np.ndarray | None = None  # [3, 3]: from the original image's pixels to those cells

    @property
    def label(self) -> int:
        """The likeliest class; of several that tie, the first."""
        return int(self.probabilities.argmax())

    @property
    def score(self) -> float:
        return float(self.probabilities.max())


def as_classifications(probabilities: Tensor, activations: Tensor, batch: Batch) -> list[Classification]:
    (height, width), (rows, columns) = batch.inputs.shape[1:3], activations.shape[1:]
    to_cells = np.diag([columns / width, rows / height, 1]) @ batch.matrices.numpy()
    arrays = (values.detach().cpu().numpy() for values in (probabilities, activations))
    return [Classification(*fields) for fields in zip(*arrays, to_cells, strict=True)]
