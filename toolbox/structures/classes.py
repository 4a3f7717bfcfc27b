"""What passes to and from an image classifier."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class ClassTargets:
    labels: Tensor  # [B], int64

    def map(self, function: Callable[[Tensor], Tensor]) -> "ClassTargets":
        return ClassTargets(function(self.labels))


@dataclass(frozen=True)
class Classification:
    """What a classifier makes of one image."""

    probabilities: np.ndarray  # [C], float32, summing to 1
    activation: np.ndarray | None = None  # [h, w] over the original image: the evidence for `label`, on request

    @property
    def label(self) -> int:
        """The likeliest class; of several that tie, the first."""
        return int(self.probabilities.argmax())

    @property
    def score(self) -> float:
        return float(self.probabilities.max())
