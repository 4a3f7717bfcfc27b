"""Runs a predictor over many files, going on past those that cannot be read."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from toolbox.apis.inputs import fetch, is_video
from toolbox.apis.prediction import Predictor
from toolbox.data.video import Video
from toolbox.errors import InputError
from toolbox.visualization import save_picture
from toolbox.visualization.film import Film

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    file: str
    result: Any
    frame: int | None = None  # from 0, in a video

    def to_dict(self) -> dict[str, Any]:
        return self.result.to_dict() | ({} if self.frame is None else {"image": self.file, "frame": self.frame})

    def __str__(self) -> str:
        return f"{self.file}{'' if self.frame is None else f', frame {self.frame}'}: {self.result}"


class FileRun:
    """Draws each file that is in `pictures` to that path. `failed` counts the files that were reported."""

    def __init__(self, predictor: Predictor, score_thr: float | None, pictures: Mapping[str, Path]) -> None:
        self.predictor, self.score_thr, self.pictures = predictor, score_thr, pictures
        self.finished = self.failed = 0

    def __call__(self, files: Sequence[str]) -> Iterator[Outcome]:
        for videos, group in groupby(files, is_video):
            alike, step = list(group), 1 if videos else self.predictor.batch_size
            for start in range(0, len(alike), step):
                yield from self._try(alike[start : start + step])

    def _try(self, files: Sequence[str]) -> Iterator[Outcome]:
        try:
            yield from self._video(files[0]) if is_video(files[0]) else self._images(files)
        except InputError as error:
            if len(files) > 1:
                for file in files:
                    yield from self._try([file])
                return
            logger.error("%s", error)
            self.failed += 1
        self.finished += len(files)

    def _images(self, files: Sequence[str]) -> list[Outcome]:
        outcomes = [Outcome(*pair) for pair in zip(files, self.predictor(files, self.score_thr), strict=True)]
        for file, result, _ in outcomes:
            if file in self.pictures:
                save_picture(self.pictures[file], result.draw())
        return outcomes

    def _video(self, file: str) -> Iterator[Outcome]:
        video = Video(fetch(file), file)
        with closing(Film(self.pictures.get(file, Path()), video.rate)) as film:
            for number, result in enumerate(self._in_batches(video)):
                if file in self.pictures:
                    film.add(result.draw())
                yield Outcome(file, result, number)

    def _in_batches(self, video: Video) -> Iterator[Any]:
        frames, problem = [], None
        try:
            for frame in video:
                frames.append(frame)
                if len(frames) == self.predictor.batch_size:
                    full, frames = frames, []
                    yield from self.predictor(full, self.score_thr)
        except InputError as error:  # the frames before the damage still count
            problem = error
        yield from self.predictor(frames, self.score_thr)
        if problem:
            raise problem
