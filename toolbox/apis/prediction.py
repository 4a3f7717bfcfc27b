"""`toolbox.load`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from toolbox.apis.restoring import read_model, restore_model, stored_config
from toolbox.apis.results import ClassPrediction, ImageSource, Prediction, TextPrediction, pixels_of
from toolbox.arguments import Spec, call_with
from toolbox.data.straightening import least_turned, straighten
from toolbox.data.tiling import Tiling
from toolbox.data.transforms import Pipeline
from toolbox.engine.hardware import choose_device
from toolbox.engine.provenance import naming_missing_plugins
from toolbox.engine.recipe import Recipe
from toolbox.errors import InputError
from toolbox.inference import Inference, predict_in_tiles
from toolbox.inference.tiles import ONLY_DETECTORS_TILE
from toolbox.ops import canonical_rbox
from toolbox.storage import Location
from toolbox.structures import ROTATED, Detections

SCORE_THR = 0.3

Images = ImageSource | Iterable[ImageSource]


class Predictor(ABC):
    """Call it with paths, PIL images or RGB arrays, or with one of them. It returns a list, with a result for each."""

    kind: ClassVar[str]  # for messages

    def __init__(self, inference: Inference, classes: Sequence[str]) -> None:
        self.model, self.classes, self.batch_size = inference.model, tuple(classes), inference.batch_size
        self._inference = inference

    @abstractmethod
    def __call__(self, images: Images, score_thr: float | None = None, tile: int | Tiling | None = None) -> list[Any]:
        """`score_thr` and `tile` are for detectors."""


class WholeImagePredictor(Predictor):
    """Gives one answer for an image, or for each box that a detector found."""

    def __call__(self, images: Images, score_thr: float | None = None, tile: int | Tiling | None = None) -> list[Any]:
        for name, value in (("score_thr", score_thr), ("tile", tile)):
            if value is not None:
                raise InputError(f"{name}: this is for detectors, and the model is {self.kind}. Leave it out.")
        results = []
        for sources in _chunks(images, self.batch_size):
            arrays = [pixels_of(source) for source in sources]
            for source, array, answer in zip(sources, arrays, self._inference(arrays), strict=True):
                results.append(self._result(answer, size=_size(array), source=source))
        return results

    @abstractmethod
    def _result(self, answer: Any, size: tuple[int, int], source: ImageSource) -> Any: ...

    @abstractmethod
    def in_boxes(self, image: np.ndarray, boxes: np.ndarray) -> list[Any]:
        """A result for each rotated box [K, 5]."""


class TextPredictor(WholeImagePredictor):
    kind = "a text recogniser"

    def _result(self, answer: Any, size: tuple[int, int], source: ImageSource) -> TextPrediction:
        return TextPrediction(answer.text, answer.score, size=size, source=source)

    def in_boxes(self, image: np.ndarray, boxes: np.ndarray) -> list[TextPrediction]:
        """The text runs along each box's width, and a box does not say which way."""
        crops = [straighten(image, box) for box in boxes]
        pairs = zip(self(crops), self(np.rot90(crop, 2) for crop in crops), strict=True)
        # A recogniser can be sure that it sees no text in what is upside down.
        return [max(pair, key=lambda reading: (bool(reading.text), reading.score)) for pair in pairs]


class ClassPredictor(WholeImagePredictor):
    kind = "a classifier"

    def _result(self, answer: Any, size: tuple[int, int], source: ImageSource) -> ClassPrediction:
        return ClassPrediction(answer, self.classes, size=size, source=source)

    def in_boxes(self, image: np.ndarray, boxes: np.ndarray) -> list[ClassPrediction]:
        return self(straighten(image, box) for box in least_turned(boxes))


class DetectionPredictor(Predictor):
    kind = "a detector"

    def __init__(
        self,
        inference: Inference,
        classes: Sequence[str],
        category_ids: Sequence[int],
        tiling: Tiling | None,
        then: WholeImagePredictor | None,
        margin: float,
    ) -> None:
        super().__init__(inference, classes)
        self.tiling = tiling  # as in the run's validation
        self.then, self.margin, self._category_ids = then, margin, category_ids
        self._lowest_score = self.model.select.score_thr
        if tiling:  # an image that needs tiles may fill the memory by itself
            self.batch_size = 1

    def __call__(
        self, images: Images, score_thr: float | None = None, tile: int | Tiling | None = None
    ) -> list[Prediction]:
        """`score_thr` is 0.3, or the config's if that is higher. `tile` is a size in pixels to predict in."""
        score_thr = max(SCORE_THR, self._lowest_score) if score_thr is None else score_thr
        if not 0 <= score_thr <= 1:
            raise InputError(f"score_thr: expected a number from 0 to 1, got {score_thr}.")
        self.model.select.score_thr = min(score_thr, self._lowest_score)
        tiling = call_with(Tiling, {"size": tile}, "tile") if isinstance(tile, int) else tile or self.tiling
        results = []
        for sources in _chunks(images, 1 if tiling else self.batch_size):
            arrays = [pixels_of(source) for source in sources]
            found = [predict_in_tiles(self._inference, arrays[0], tiling)] if tiling else self._inference(arrays)
            for source, array, candidates in zip(sources, arrays, found, strict=True):
                detections = candidates.above(score_thr)
                then = self.then.in_boxes(array, _with_margin(detections, self.margin)) if self.then else ()
                results.append(
                    Prediction(detections, self.classes, then, self._category_ids, size=_size(array), source=source)
                )
        return results


def load(
    checkpoint: Location,
    device: str | None = None,
    *,
    then: Location | Predictor | None = None,
    margin: float = 0.0,
    cfg_options: Spec | None = None,
) -> Predictor:
    """A predictor from a checkpoint or an exported file alone. No code in the file runs.

    `checkpoint` may also be a name from `tbx list pretrained`, or a checkpoint of MMDetection or MMRotate.

    `then` is a recogniser or classifier, loaded or as a checkpoint, for each box that a detector finds. It sees
    the box with `margin` times its shorter side added all round. `cfg_options` are for `checkpoint` alone.
    """
    if not 0 <= margin <= 1 or (margin and then is None):
        raise InputError(f"--margin: expected a number from 0 to 1, together with --then, got {margin}.")
    content = read_model(checkpoint)
    recipe = Recipe(stored_config(content, cfg_options))
    model = restore_model(recipe, content, content["facts"], str(checkpoint), choose_device(device), only_predicts=True)
    loader, classes = recipe.config["val_dataloader"], content["facts"]["classes"]
    with naming_missing_plugins(content, checkpoint):
        inference = Inference(model, Pipeline(loader["dataset"]["pipeline"]), recipe.val_batch_size())
    tile = recipe.config["val_cfg"].get("tile")

    if not (hasattr(model, "select") if model.task == "detection" else model.task in ("text", "classification")):
        raise InputError(
            f"{checkpoint}: its model's task is {model.task!r}. To predict, a model sets `task` to 'text' or"
            " 'classification', or is a detector with `select`."
        )
    if model.task == "detection":
        second = None if then is None else _second_model(then, device)
        ids, tiling = content["facts"].get("category_ids", ()), call_with(Tiling, tile) if tile else None
        return DetectionPredictor(inference, classes, ids, tiling, second, margin)
    predictor = (TextPredictor if model.task == "text" else ClassPredictor)(inference, classes)
    if tile:
        raise InputError(f"{checkpoint} is {predictor.kind}. {ONLY_DETECTORS_TILE}")
    if then is not None:
        raise InputError(f"{checkpoint} is {predictor.kind}. Name the detector first, and this one after --then.")
    return predictor


def _second_model(then: Location | Predictor, device: str | None) -> WholeImagePredictor:
    second = then if isinstance(then, Predictor) else load(then, device)
    if not isinstance(second, WholeImagePredictor):
        name = "it" if second is then else then
        raise InputError(f"--then takes a text recogniser or a classifier, and {name} is {second.kind}.")
    return second


def _with_margin(detections: Detections, margin: float) -> np.ndarray:
    """[K, 5] rotated boxes. Those that were rotated already have their longer side as the width."""
    box_type, boxes = detections.box_type, detections.boxes.double()
    if box_type is ROTATED:
        grown = canonical_rbox(boxes).numpy()
    else:
        grown = ROTATED.from_centres(box_type.centres(boxes), box_type.sizes(boxes)).numpy()
    grown[:, 2:4] += 2 * margin * grown[:, 2:4].min(1, keepdims=True)
    return grown


def _chunks(images: Images, size: int) -> Iterator[list[ImageSource]]:
    single = isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4
    waiting: Any = iter([images] if single else images)  # type: ignore[arg-type]
    while sources := list(islice(waiting, size)):
        yield sources


def _size(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1], image.shape[0]
