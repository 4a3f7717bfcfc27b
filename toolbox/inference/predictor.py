"""What `toolbox.load` returns."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolbox.arguments import Spec
from toolbox.data.facts import Facts, scale_in
from toolbox.data.io.scenes import Scene
from toolbox.data.straightening import least_turned, picture_of
from toolbox.errors import InputError
from toolbox.inference.ahead import taken_ahead
from toolbox.inference.images import BATCHED_BYTES, Inference
from toolbox.inference.results import Result
from toolbox.inference.sources import Images, Origin, are_files, decode

KEPT_BYTES = 2**28
"""Results keep their pixels for drawing. Beyond so many in one call, each does only until the next is asked for."""


@dataclass(frozen=True)
class Loaded:
    """All that a model's file decides about prediction."""

    inference: Inference
    facts: Facts
    config: Spec
    source: str  # the file, for messages
    kind: str  # such as "a detector"
    result: type[Result]


class Predictor:
    """Call it with what `tbx predict` takes, PIL images or RGB arrays, or one of them. It returns a list of results.

    A call changes nothing in it, so threads may share one. As it stands, it gives one answer for a whole image.
    """

    score_thr: float | None = None
    """The default threshold, of a model that has one."""
    scoring_thr: float | None = None
    """The threshold at which it is scored."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded, self.model = loaded, loaded.inference.backend
        self.classes, self.levels = tuple(loaded.facts.get("classes", ())), scale_in(loaded.facts)

    def __call__(self, images: Images, score_thr: float | None = None, tile: Any = None) -> list[Any]:
        """`score_thr` and `tile`, a size in pixels to predict in, are for detectors."""
        return list(self.stream(images, score_thr, tile))

    def stream(
        self,
        images: Images,
        score_thr: float | None = None,
        tile: Any = None,
        on_error: Callable[[InputError], None] | None = None,
    ) -> Generator[Any, None, None]:
        """The same results as they come. With `on_error`, an input that cannot be read does not stop the others."""
        problems: list[InputError] = []

        def readable() -> Iterator[Origin]:
            items: Any = decode(images, self.levels, self.shrinking(tile))
            if are_files(images):
                batch = self.loaded.inference.batch_size
                items = taken_ahead(items, batch, BATCHED_BYTES, lambda item: getattr(item, "held_bytes", 0))
            for item in items:
                if isinstance(item := self._checked(item, tile), Origin):
                    yield item
                elif on_error:
                    on_error(item)
                else:  # the images before it still get their results
                    problems.append(item)
                    return

        kept = 0
        for result in self.results(readable(), score_thr, tile):
            yield result
            if (kept := kept + 3 * math.prod(result.size)) > KEPT_BYTES:
                result.origin.forget()
        if problems:
            raise problems[0]

    def shrinking(self, tile: Any) -> Callable[[tuple[int, int]], int] | None:
        """By how much a JPEG of a size may be decoded smaller, for `results` that use `Origin.for_pipeline`."""
        return None

    def check_input(self, origin: Origin, tile: Any) -> None:
        """Raises `InputError` for an image that cannot be predicted, which need not stop the others."""
        if isinstance(image := origin.pixels, Scene):
            image.check_whole()

    def _checked(self, item: Origin | InputError, tile: Any) -> Origin | InputError:
        try:
            if isinstance(item, Origin):
                self.check_input(item, tile)
        except InputError as error:
            return error
        return item

    def results(self, origins: Iterator[Origin], score_thr: float | None, tile: Any) -> Iterator[Result]:
        if score_thr is not None:
            raise InputError(f"--score-thr is for detectors, and {self._described()}. Leave it out.")
        if tile or self.loaded.config["val_cfg"].get("tile"):
            raise InputError(f"--tile: only a detector can predict in tiles, and {self._described()}. Leave it out.")
        for origin, answer in self.loaded.inference.stream(origins, Origin.read):
            yield self.loaded.result(answer, self.classes, origin)

    def track(
        self, frames: Images, score_thr: float | None = None, line: Sequence[float] | None = None, tile: Any = None
    ) -> Iterator[Any]:
        """As `stream`, for a video or its frames, with an id for each object and counts. `line` is x1, y1, x2, y2."""
        raise InputError(f"Only a detector can track, and {self._described()}.")

    def in_boxes(self, image: np.ndarray | Scene, boxes: np.ndarray) -> list[Any]:
        """As the second model after a detector: a result for each rotated box [K, 5]."""
        return self(picture_of(image, box) for box in least_turned(boxes))

    def follow_with(self, second: Callable[[], "Predictor"], margin: float) -> None:
        """Give each box that this finds to the predictor that `second` loads."""
        raise InputError(f"{self._described()}. Name the detector first, and this one after --then.")

    def _described(self) -> str:
        return f"{self.loaded.source} is {self.loaded.kind}"
