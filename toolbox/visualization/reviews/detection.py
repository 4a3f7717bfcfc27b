"""What a detector gets wrong."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.structures import Detections
from toolbox.visualization.comparison import draw_comparison
from toolbox.visualization.reviews.base import Review, review


@review.register
def _review(truth: Annotations, predictions: Sequence[Detections], samples: int, score_thr: float) -> Review:
    chosen = np.linspace(0, len(truth), min(samples, len(truth)), endpoint=False).astype(int).tolist()
    return Review([(Path(truth.paths[i]).name, draw_comparison(truth, i, predictions[i], score_thr)) for i in chosen])
