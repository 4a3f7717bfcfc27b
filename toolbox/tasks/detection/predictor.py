"""Thresholds, tiles and a second model, around a detector."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from toolbox import ops
from toolbox.arguments import call_with
from toolbox.data.io.bands import Bands
from toolbox.data.io.rasters import is_raster
from toolbox.data.io.scenes import Scene, open_image
from toolbox.data.tiling import Tile, Tiling
from toolbox.errors import InputError
from toolbox.inference.ahead import read_ahead
from toolbox.inference.images import Backend, Inference
from toolbox.inference.predictor import Loaded, Predictor
from toolbox.inference.sources import Images, Origin, in_order_of_numbers
from toolbox.inference.sweeps import Step, Sweep, own_share
from toolbox.inference.tracking import Tracker, with_tracks
from toolbox.logs import with_progress
from toolbox.structures import ROTATED, Detections
from toolbox.structures.cut import Cut, keeps_cap
from toolbox.tasks.detection.dataset import DetectionDataset
from toolbox.tasks.detection.ground import Ground
from toolbox.tasks.detection.results import Prediction

logger = logging.getLogger(__name__)

SCORE_THR = 0.3
"""For a model that has none from its validation."""
LOW_ENOUGH_TO_SCORE = 0.05
BATCHED_PIXELS = 2**21  # of tiles. More would take gigabytes, and be no faster
FULL = 0.8  # of the queries


class DetectionPredictor(Predictor):
    score_thr: float
    scoring_thr: float
    then: Predictor | None = None
    margin = 0.0

    def __init__(self, loaded: Loaded) -> None:
        super().__init__(loaded)
        settings, facts, tile = self.model.prediction_settings(), loaded.facts, loaded.config["val_cfg"].get("tile")
        self._lowest = settings.get("score_thr", 0)
        self._queries = settings.get("queries", 0)
        self._cap = settings.get("caps", {}).get("", 0)
        self._capped = keeps_cap(self._cap, self.model.is_imported)
        self.score_thr = max(facts.get("score_thr", SCORE_THR), self._lowest)
        self.scoring_thr = max(LOW_ENOUGH_TO_SCORE, self._lowest)
        self.tiling = call_with(Tiling, tile, "val_cfg.tile") if tile else None  # as in the run's validation
        self._learnt_tiling = call_with(Tiling, facts["tiling"], "tiling") if facts.get("tiling") else None
        self._ground = Ground.of(facts, loaded.inference.pipeline)

    def follow_with(self, second: Callable[[], Predictor], margin: float) -> None:
        self.then, self.margin = second(), margin
        if isinstance(self.then, DetectionPredictor):
            raise InputError(f"--then takes a text recogniser or a classifier, and {self.then._described()}.")

    def results(self, origins: Iterator[Origin], score_thr: float | None, tile: Any) -> Iterator[Prediction]:
        threshold, inference = self.score_thr if score_thr is None else score_thr, self.loaded.inference
        if not 0 <= threshold <= 1:
            raise InputError(f"score_thr: expected a number from 0 to 1, got {threshold}.")
        asked = call_with(Tiling, {"size": tile}, "tile") if isinstance(tile, int) else tile or self.tiling
        cut = {"score_thr": threshold, "scoring_thr": self.scoring_thr}
        for tiling, alike in groupby(origins, lambda origin: self._tiling_for(origin, asked)):
            if tiling:  # merging also heeds the views of an object that are below the threshold
                low = Cut(min(threshold, self._lowest), self._capped)
                for origin in alike:
                    found = predict_in_tiles(inference, origin.open(), tiling, bool(self._ground), cut=low)
                    yield self._result(found, origin, cut)
            else:  # a score that equals the threshold stays
                for origin, found in inference.stream(
                    alike, Origin.for_pipeline, cut=Cut(threshold * (1 - 1e-6), self._capped)
                ):
                    if self._queries and int((found.scores > SCORE_THR).sum()) > FULL * self._queries:
                        logger.warning("An image fills most of the %d queries. --tile may find more.", self._queries)
                    yield self._result(found, origin, cut if self._capped else cut | {"scoring_cap": self._cap})

    def track(
        self, frames: Images, score_thr: float | None = None, line: Sequence[float] | None = None, tile: Any = None
    ) -> Iterator[Prediction]:
        tracker = Tracker(self.score_thr if score_thr is None else score_thr, line=line)
        for number, result in enumerate(
            self.stream(in_order_of_numbers(frames), max(tracker.lowest, self.scoring_thr), tile)
        ):
            if result.frame == 0 < number:
                raise InputError(f"{result.origin.name}: one video is tracked at a time. Name it alone.")
            result.origin.frame, tracker.patience = number, round(result.origin.rate) or tracker.patience
            rows, ids = tracker.follow(result.detections)
            found = with_tracks((result := result[np.array(rows, int)]).detections, ids)
            tally = tracker.tally(self.classes)
            yield replace(result, answer=found, scored=found, cut={}, tally=tally)

    def shrinking(self, tile: Any) -> Callable[[tuple[int, int]], int] | None:
        needs_all = tile or self.tiling or self._learnt_tiling or self.then or isinstance(self.levels, Bands)
        return None if needs_all else self.loaded.inference.pipeline.shrinking

    def check_input(self, origin: Origin, tile: Any) -> None:
        if not (self._tiling_for(origin, self.tiling) or tile):
            super().check_input(origin, tile)

    def _tiling_for(self, origin: Origin, asked: Tiling | None) -> Tiling | None:
        """A model that learnt from tiles sees a larger image in tiles."""
        learnt = self._learnt_tiling
        tiling = asked or (learnt if learnt and max(origin.size) > learnt.size else None)
        if self._ground and origin.georeference:
            return self._ground.suited(tiling, origin.name, origin.size, origin.georeference.resolution)
        return tiling

    def _result(self, found: Detections, origin: Origin, cut: dict[str, float]) -> Prediction:
        if not isinstance(found, Detections):
            raise InputError(
                f"{self.loaded.source}: its model answers with a {type(found).__name__}, but its `task` is 'detection'."
                " Set `task` on the model's class to a name of its own."
            )
        shown = scored = found.above(cut["score_thr"])
        if not self.model.is_imported:
            shown = scored.with_one_label()
            scored = scored if cut["score_thr"] <= self.scoring_thr else shown
        leaders: Sequence[int] = range(len(shown))
        if len(scored) > len(shown):
            leaders = scored.leaders().unique(return_inverse=True)[1].tolist()
        then = self.then.in_boxes(origin.open(self.then.levels), _with_margin(shown, self.margin)) if self.then else ()
        ids = self.loaded.facts.get("category_ids", ())
        return Prediction(
            shown, self.classes, origin, then=then, category_ids=ids, scored=scored, leaders=leaders, cut=cut
        )


def _with_margin(detections: Detections, margin: float) -> np.ndarray:
    """[K, 5] rotated boxes. Those that were rotated already have their longer side as the width."""
    box_type, boxes = detections.box_type, detections.boxes.double()
    if box_type is ROTATED:
        grown = ops.canonical_rbox(boxes).numpy()
    else:
        grown = ROTATED.from_centres(box_type.centres(boxes), box_type.sizes(boxes)).numpy()
    grown[:, 2:4] += 2 * margin * grown[:, 2:4].min(1, keepdims=True)
    return grown


def predict_in_tiles(
    inference: Inference, image: np.ndarray | Scene, tiling: Tiling, full: bool = False, **options: Any
) -> Detections:
    """Each tile goes through the pipeline as an image of its own. One that is not `full` is scaled up by a `Resize`."""
    size, side = (image.shape[1], image.shape[0]), tiling.size if full and inference.pipeline.steps else 0

    def read(tile: Tile) -> tuple[Tile, np.ndarray | None]:
        pixels = tile.read(image)
        if pixels is not None and min(pixels.shape[:2]) < side - 1:
            pixels = np.pad(pixels, [(0, max(side - each, 0)) for each in pixels.shape[:2]] + [(0, 0)])
        return tile, pixels

    tiles = tiling.tiles(size)
    inference = replace(inference, batch_size=int(np.clip(BATCHED_PIXELS // tiling.size**2, 1, inference.batch_size)))
    read_tiles = with_progress(read_ahead(read, tiles, inference.batch_size), "Tiles", len(tiles))
    with_data = ((tile, pixels) for tile, pixels in read_tiles if pixels is not None)
    answers = {tile: found for (tile, _), found in inference.stream(with_data, lambda each: each[1], **options)}
    if not answers:  # what a model finds in no data is of the right form, and means nothing
        return inference([np.ones((64, 64, image.shape[2]), np.uint8)], **options)[0].above(2)
    return tiling.merge(list(answers), list(answers.values()), size)


@dataclass(frozen=True)
class InTiles(Sweep):
    """A batch is one whole image."""

    dataset: DetectionDataset
    tiling: Tiling
    batch_size: int
    gives_losses = False

    def batches(self, model: Backend) -> Generator[tuple[list[int], Any], None, None]:
        for index in own_share(len(self.dataset)):
            name = self.dataset.name(index)
            yield (
                [index],
                open_image(name, self.dataset.levels) if is_raster(name) else self.dataset.sample(index).image,
            )

    def step(self, model: Any, with_losses: bool) -> Step:
        inference = Inference(model, self.dataset.pipeline, self.batch_size)
        ground = self.dataset.ground

        def predict(image: np.ndarray | Scene) -> tuple[list[Any], dict[str, float]]:
            tiling: Tiling | None = self.tiling
            if ground and isinstance(image, Scene) and image.georeference:
                asked = None if self.tiling == ground.tiling else self.tiling
                tiling = ground.suited(asked, image.raster.path, image.raster.size, image.georeference.resolution)
            if not tiling:
                return inference([np.asarray(image)]), {}
            return [predict_in_tiles(inference, image, tiling, bool(ground))], {}

        return predict
