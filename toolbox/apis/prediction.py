"""`toolbox.load`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from toolbox import storage
from toolbox.apis.restoring import restore_model, stored_config
from toolbox.arguments import Spec, call_with
from toolbox.data.images import read_image
from toolbox.data.tiling import Tiling
from toolbox.data.transforms import Pipeline
from toolbox.engine.checkpoint import read_checkpoint
from toolbox.engine.hardware import choose_device
from toolbox.engine.inference import Inference
from toolbox.engine.recipe import Recipe
from toolbox.errors import InputError
from toolbox.evaluation import prediction_record
from toolbox.storage import Location
from toolbox.structures import Detections
from toolbox.visualization import draw_detections

ImageSource = Location | Image.Image | np.ndarray
SCORE_THR = 0.3


@dataclass(frozen=True)
class Prediction:
    """What was found in one image, best first, in the pixels of the upright original."""

    detections: Detections
    classes: Sequence[str]
    size: tuple[int, int]  # width, height
    source: ImageSource = field(repr=False)

    @property
    def boxes(self) -> np.ndarray:
        """[K, 4] as x1, y1, x2, y2, or [K, 5] as cx, cy, w, h, angle."""
        return self.detections.boxes.numpy()

    @property
    def scores(self) -> np.ndarray:
        return self.detections.scores.numpy()

    @property
    def labels(self) -> list[str]:
        return [self.classes[label] for label in self.detections.labels.tolist()]

    def __len__(self) -> int:
        return len(self.detections)

    def to_dict(self) -> dict[str, Any]:
        """A line of `tbx predict --json`."""
        name = os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else ""
        return prediction_record(name, self.size, self.detections, self.classes)

    def draw(self) -> np.ndarray:
        """An RGB picture of the image with its detections."""
        return draw_detections(_pixels(self.source), self.detections, self.classes)


class Predictor:
    """Call it with paths, PIL images or RGB arrays, or with one of them. It returns a list, with a result for each."""

    def __init__(self, inference: Inference, classes: Sequence[str], tiling: Tiling | None) -> None:
        self.model, self.classes, self.batch_size = inference.model, tuple(classes), inference.batch_size
        self.tiling = tiling  # as in the run's validation
        self._inference, self._lowest_score = inference, self.model.select.score_thr

    def __call__(
        self,
        images: ImageSource | Iterable[ImageSource],
        score_thr: float | None = None,
        tile: int | Tiling | None = None,
    ) -> list[Prediction]:
        """`score_thr` is 0.3, or the config's if that is higher. `tile` is a size in pixels to predict in."""
        score_thr = max(SCORE_THR, self._lowest_score) if score_thr is None else score_thr
        if not 0 <= score_thr <= 1:
            raise InputError(f"score_thr: expected a number from 0 to 1, got {score_thr}.")
        self.model.select.score_thr = min(score_thr, self._lowest_score)
        tiling = call_with(Tiling, {"size": tile}, "tile") if isinstance(tile, int) else tile or self.tiling
        single = isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4
        waiting: Any = iter([images] if single else images)  # type: ignore[arg-type]
        results = []
        while sources := list(islice(waiting, 1 if tiling else self.batch_size)):
            arrays = [_pixels(source) for source in sources]
            found = [self._inference.tiled(arrays[0], tiling)] if tiling else self._inference(arrays)
            for source, array, detections in zip(sources, arrays, found, strict=True):
                size = array.shape[1], array.shape[0]
                results.append(Prediction(detections[detections.scores >= score_thr], self.classes, size, source))
        return results


def load(checkpoint: Location, device: str | None = None, *, cfg_options: Spec | None = None) -> Predictor:
    """A predictor from a checkpoint alone. Nothing is downloaded, and no code in the file runs."""
    content = read_checkpoint(checkpoint)
    recipe = Recipe(stored_config(content, cfg_options))
    model = restore_model(recipe, content, content["facts"], str(checkpoint), choose_device(device))
    loader = recipe.config["val_dataloader"]
    inference = Inference(model, Pipeline(loader["dataset"]["pipeline"]), loader.get("batch_size", 4))
    tile = recipe.config["val_cfg"].get("tile")
    return Predictor(inference, content["facts"]["classes"], call_with(Tiling, tile) if tile else None)


def _pixels(source: ImageSource) -> np.ndarray:
    is_url = isinstance(source, str) and storage.is_url(source)
    return read_image(storage.local_file(str(source), "the image's URL") if is_url else source)
