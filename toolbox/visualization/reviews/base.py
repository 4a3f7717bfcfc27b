"""The one function through which the report learns about a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Review:
    samples: Sequence[tuple[str, np.ndarray]] = ()


@singledispatch
def review(truth: Any, predictions: Sequence[Any], samples: int, score_thr: float) -> Review:
    """For a dataset's `truth` and a prediction for each sample. It is empty for a type that nobody registered."""
    return Review()
