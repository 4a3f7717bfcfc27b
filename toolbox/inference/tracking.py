"""ByteTrack (Zhang et al., 2022) for either box type, and counts of what it follows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from toolbox import ops
from toolbox.deferred import torch
from toolbox.errors import InputError
from toolbox.structures import ROTATED, Detections, Fields

START = 0.6  # the score that starts a track, where no model has a threshold
LOW, HIGH = 1 / 6, 5 / 6  # times the score that starts a track: the least that continues one, and that finds one again
# The least likeness of a sure box to a track, of a doubtful one, and of a sure one to a track of one frame.
SURE, DOUBTFUL, SECOND_HIT = 0.2, 0.5, 0.3
GROWN, YOUNG = 2, 8  # times a box's sides, within which a track is also sought until so many hits have given its speed
OTHER_CLASS = 0.8  # of the likeness
PLACE_NOISE, SPEED_NOISE = 1 / 20, 1 / 160  # of a box's sides
PAST_THE_LINE = 0.1  # of a box's size, so that one which trembles on the line is not counted again and again


@dataclass(eq=False)
class Track:
    """A Kalman filter with constant speed for each of centre x, centre y, width and height."""

    state: np.ndarray  # [4, 2]: each one's value and speed
    angle: float
    covariance: np.ndarray = field(init=False)  # [4, 2, 2]
    votes: Counter[int] = field(default_factory=Counter)
    id: int = 0  # until its second hit
    hits: int = 1
    missed: int = 0  # frames
    side: tuple[float, np.ndarray] | None = None  # of the line, and where it last was on that

    def __post_init__(self) -> None:
        self.covariance = self._noise(2 * PLACE_NOISE, 10 * SPEED_NOISE)

    @property
    def label(self) -> int:
        return self.votes.most_common(1)[0][0]

    def advance(self) -> None:
        step = np.array([[1.0, 1], [0, 1]])
        self.state[2:, 1] *= not self.missed  # a box that is not seen stops growing
        self.covariance = step @ self.covariance @ step.T + self._noise(PLACE_NOISE, SPEED_NOISE)
        self.state, self.missed = self.state @ step.T, self.missed + 1

    def correct(self, box: np.ndarray) -> None:
        gain = self.covariance[:, :, 0] / (self.covariance + self._noise(PLACE_NOISE, 0))[:, :1, 0]
        self.state = self.state + gain * (box[:4] - self.state[:, 0])[:, None]
        self.covariance = self.covariance - gain[:, :, None] * self.covariance[:, None, 0]
        self.angle, self.missed, self.hits = box[4], 0, self.hits + 1

    def _noise(self, place: float, speed: float) -> np.ndarray:
        sides = np.tile(self.state[2:, 0].clip(1), 2)
        return sides[:, None, None] ** 2 * np.diag([place, speed]) ** 2


class Tracker:
    """Call it with each frame's detections, down to `lowest`. It gives those that have a `track`.

    `score_thr` starts a track. One that is not seen for `patience` frames ends. `line` is x1, y1, x2, y2.
    """

    def __init__(self, score_thr: float = START, patience: int = 30, line: Sequence[float] | None = None) -> None:
        if line is not None and not (len(line) == 4 and np.isfinite(line).all() and list(line[:2]) != list(line[2:])):
            raise InputError(f"--line: expected x1,y1,x2,y2 of two points, got {list(line)}.")
        self.score_thr, self.lowest, self.patience = score_thr, LOW * score_thr, patience
        self._sure = max(HIGH * score_thr, 1e-9)
        self.line = None if line is None else np.reshape(line, (2, 2)).astype(float)
        # By the side that they came to, as seen from the line's first point.
        self._crossings: dict[str, Counter[int]] = {"left": Counter(), "right": Counter()}
        self._tracks: list[Track] = []
        self._ended: Counter[int] = Counter()
        self._frames = self._ids = 0

    def tally(self, classes: Sequence[str]) -> dict[str, Any]:
        """The `counts` of the tracks so far, by the class that each was mostly taken for, and any `crossings`."""
        counts = self._ended + Counter(track.label for track in self._tracks if track.id)
        tally: dict[str, Any] = {"counts": {classes[label]: count for label, count in sorted(counts.items())}}
        if self.line is not None:
            crossings = {
                side: {classes[label]: n for label, n in sorted(own.items())} for side, own in self._crossings.items()
            }
            tally |= {"line": self.line.ravel().tolist(), "crossings": crossings}
        return tally

    def __call__(self, found: Detections) -> Detections:
        rows, ids = self.follow(found)
        return with_tracks(found[torch.tensor(rows, dtype=torch.long)], ids)

    def follow(self, found: Detections) -> tuple[list[int], list[int]]:
        """The positions of the detections that are tracked, and their ids."""
        boxes = (ops.canonical_rbox if found.box_type is ROTATED else ROTATED.convert)(found.boxes.double()).numpy()
        scores, labels = found.scores.numpy(), found.labels.numpy()
        for track in self._tracks:
            track.advance()
        expected = torch.tensor([[*track.state[:, 0], track.angle] for track in self._tracks], dtype=torch.float64)
        classes = np.where(np.array([track.label for track in self._tracks])[:, None] == labels, 1, OTHER_CLASS)
        likeness, nearness = (
            classes * ROTATED.overlaps(expected.reshape(-1, 5) * grown, torch.from_numpy(boxes) * grown).numpy()
            for grown in torch.tensor([[1, 1, 1, 1, 1], [1, 1, GROWN, GROWN, 1]])
        )
        weighted, sure = likeness * (scores / (2 * self._sure)).clip(max=1), scores >= self._sure
        known = np.array([track.id > 0 for track in self._tracks], bool)
        live = known & np.array([track.missed == 1 for track in self._tracks], bool)

        owners: dict[int, int] = {}
        _match(weighted, known, sure, SURE, owners)
        _match(likeness, live, ~sure & (scores >= self.lowest), DOUBTFUL, owners)
        _match(weighted, ~known, sure, SECOND_HIT, owners)
        young = np.array([track.missed == 1 and track.hits < YOUNG for track in self._tracks], bool)
        _match(nearness, young, sure, SECOND_HIT, owners)
        seen = {row: self._tracks[owner] for row, owner in owners.items()}
        for row, track in seen.items():
            track.correct(boxes[row])
        new = {
            row: Track(np.column_stack([boxes[row, :4], np.zeros(4)]), boxes[row, 4])
            for row in np.flatnonzero(scores >= self.score_thr).tolist()
            if row not in seen
        }
        for row, track in sorted((seen | new).items()):
            track.votes[int(labels[row])] += scores[row]
            if not track.id and (row in seen or not self._frames):
                track.id = self._ids = self._ids + 1
            self._watch_line(track, boxes[row])
        self._ended.update(track.label for track in self._tracks if track.id and track.missed > self.patience)
        self._tracks = [each for each in self._tracks if each.missed <= (self.patience if each.id else 0)] + [
            *new.values()
        ]
        self._frames += 1
        shown = sorted((row, track.id) for row, track in (seen | new).items() if track.id)
        return [row for row, _ in shown], [number for _, number in shown]

    def _watch_line(self, track: Track, box: np.ndarray) -> None:
        if self.line is None:
            return
        (start, end), centre = self.line, box[:2]
        offset = _cross(end - start, centre - start) / np.hypot(*end - start)
        if abs(offset) > PAST_THE_LINE * box[2:4].min():
            if track.side and track.side[0] * offset < 0:
                before = track.side[1]
                if _cross(centre - before, start - before) * _cross(centre - before, end - before) <= 0:
                    self._crossings["right" if offset > 0 else "left"][track.label] += 1
            track.side = offset, centre


def with_tracks(found: Detections, ids: Sequence[int]) -> Detections:
    return replace(found, fields=Fields(found.fields | {"track": torch.tensor(ids, dtype=torch.long)}))


def _match(likeness: np.ndarray, tracks: np.ndarray, boxes: np.ndarray, least: float, owners: dict[int, int]) -> None:
    """Adds to `owners`, which has each box's track, the best pairs among those that are marked and still free."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = (
        np.setdiff1d(np.flatnonzero(tracks), [*owners.values()]),
        np.setdiff1d(np.flatnonzero(boxes), [*owners]),
    )
    gains = (likeness[np.ix_(rows, columns)] - least).clip(0)
    for row, column in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
        if gains[row, column] > 0:
            owners[int(columns[column])] = int(rows[row])


def _cross(a: np.ndarray, b: np.ndarray) -> float:
    return a[0] * b[1] - a[1] * b[0]
