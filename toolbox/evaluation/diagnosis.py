"""What became of each detection and each object at IoU 0.5, and the score threshold that serves best."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.deferred import torch
from toolbox.evaluation.average_precision import RECALL_THRESHOLDS
from toolbox.evaluation.confusion import Confusion
from toolbox.evaluation.matching import HIT, IGNORED, MISS, precision_at_hits, take_in_turn, touching
from toolbox.evaluation.pairs import LOWEST_IOU, Pairs, find_pairs
from toolbox.structures import Detections

# Thresholds are tried as they are printed, so that the one which a user types gives the figures shown.
SCORE_THRESHOLDS = np.arange(100) / 100
NEAR_IOU = 0.1


class Verdict(IntEnum):
    """The kinds of mistake follow TIDE (Bolya et al., 2020), with its "both" counted as background."""

    CORRECT = 0
    IGNORED = 1  # a crowd or difficult object, or a detection of one
    CLASS = 2
    LOCATION = 3
    DUPLICATE = 4
    BACKGROUND = 5
    MISSED = 6


MISTAKES = tuple(Verdict)[Verdict.CLASS :]


@dataclass(frozen=True)
class Sweep:
    """Counts at each of `SCORE_THRESHOLDS`. A figure is NaN where it would divide by 0."""

    hits: np.ndarray  # [T]
    detections: np.ndarray  # [T]
    objects: int

    @property
    def precision(self) -> np.ndarray:
        return self.hits / np.where(self.detections, self.detections, np.nan)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / (self.objects or np.nan)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.hits / (self.detections + (self.objects or np.nan))

    @property
    def best(self) -> int | None:
        """The index of the highest F1, the middle one of equals. None if nothing is ever found."""
        if not self.hits.any():
            return None
        equals = np.flatnonzero(self.f1 == self.f1.max())
        return int(equals[len(equals) // 2])


@dataclass(frozen=True)
class Diagnosis:
    """Of the K detections that reach `threshold`, and the M objects of the truth."""

    precision: np.ndarray  # [C, 101]: at each of `RECALL_THRESHOLDS`, NaN where the class has nothing to find
    overall: Sweep
    by_class: list[Sweep]
    threshold: float

    detections: Detections  # by class and falling score
    images: np.ndarray  # [K]
    verdicts: np.ndarray  # [K]
    ious: np.ndarray  # [K]: with the object that the verdict is about, 0 for background
    object_verdicts: np.ndarray  # [M]: correct, ignored, missed, or the class or location error that came closest
    object_areas: np.ndarray  # [M]
    confusion: Confusion  # label C is the background

    def mistakes(self, of_detections: np.ndarray, of_objects: np.ndarray, groups: int) -> np.ndarray:
        """[groups, 5]: how many there are of each of `MISTAKES`, given the group of each detection and object."""
        counts = np.zeros((groups, len(Verdict)), np.int64)
        np.add.at(counts, (of_detections, self.verdicts), 1)
        counts[:, Verdict.MISSED] = np.bincount(of_objects[self.object_verdicts == Verdict.MISSED], minlength=groups)
        return counts[:, MISTAKES]


def best_threshold(truth: Annotations, predictions: Sequence[Detections]) -> float | None:
    """That of the best F1, with one label for each box. None if nothing is ever found."""
    pairs = find_pairs(truth, [found.with_one_label() for found in predictions])
    best = _sweep(pairs.found.scores, _match(truth, pairs)[0], int(pairs.totals.sum())).best
    return None if best is None else float(SCORE_THRESHOLDS[best])


def diagnose(truth: Annotations, predictions: Sequence[Detections], fallback_threshold: float = 0.3) -> Diagnosis:
    """Matches as COCO does, and judges at the threshold of best F1, or at the fallback if nothing is ever found.

    `precision` is that of the scores. All else is of what a user is shown, where a box has one label.
    """
    pairs = find_pairs(truth, [found.with_one_label() for found in predictions])
    outcomes, targets, ious = _match(truth, pairs)
    totals, scores = pairs.totals.tolist(), pairs.found.scores
    overall = _sweep(scores, outcomes, sum(totals))
    threshold = fallback_threshold if overall.best is None else float(SCORE_THRESHOLDS[overall.best])

    # A match never depends on a lower score, so those above the threshold stand without the rest.
    kept = np.flatnonzero((scores >= threshold) & (pairs.ranks < pairs.cap))
    found, images = pairs.found.take(kept).detections(), pairs.found.images[kept]
    targets, ious = targets[kept], ious[kept]
    verdicts = np.where(outcomes[kept] == HIT, Verdict.CORRECT, Verdict.IGNORED)
    wrong = np.flatnonzero(outcomes[kept] == MISS)
    verdicts[wrong], targets[wrong], ious[wrong] = _explain(truth, found[torch.from_numpy(wrong)], images[wrong])

    # An object has one wrong class at most, and none if it was found, as in the confusion matrix.
    misnamed = np.flatnonzero(verdicts == Verdict.CLASS)
    misnamed = misnamed[np.argsort(-found.scores.numpy()[misnamed], kind="stable")]
    surest = misnamed[np.unique(targets[misnamed], return_index=True)[1]]
    verdicts[misnamed] = np.where(truth.ignored[targets[misnamed]], Verdict.BACKGROUND, Verdict.DUPLICATE)
    unfound = ~np.isin(targets[surest], targets[verdicts == Verdict.CORRECT]) & ~truth.ignored[targets[surest]]
    verdicts[surest[unfound]] = Verdict.CLASS

    object_verdicts = np.full(len(truth.labels), Verdict.MISSED)
    for verdict in (Verdict.LOCATION, Verdict.CLASS, Verdict.CORRECT):
        object_verdicts[targets[verdicts == verdict]] = verdict
    object_verdicts[truth.ignored] = Verdict.IGNORED
    return Diagnosis(
        precision=_precision_curves(truth, find_pairs(truth, predictions)),
        overall=overall,
        by_class=[_sweep(scores[pairs.span(c)], outcomes[pairs.span(c)], total) for c, total in enumerate(totals)],
        threshold=threshold,
        detections=found,
        images=images,
        verdicts=verdicts,
        ious=ious,
        object_verdicts=object_verdicts,
        object_areas=pairs.object_areas,
        confusion=_confusion(truth, found, verdicts, targets),
    )


def _match(truth: Annotations, pairs: Pairs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each detection: its outcome, the object that it is matched to or -1, and their IoU."""
    won = take_in_turn(pairs.by_preference(truth.ignored), pairs.detections, pairs.objects, truth.ignored)
    matched, objects = pairs.detections[won], pairs.objects[won]
    outcomes = np.where(pairs.ranks < pairs.cap, np.int8(MISS), np.int8(IGNORED))
    outcomes[matched] = np.where(truth.ignored[objects], IGNORED, HIT)
    targets, ious = np.full(len(outcomes), -1), np.zeros(len(outcomes))
    targets[matched], ious[matched] = objects, pairs.ious[won]
    return outcomes, targets, ious


def _precision_curves(truth: Annotations, pairs: Pairs) -> np.ndarray:
    outcomes = _match(truth, pairs)[0]
    curves = np.full((len(truth.classes), len(RECALL_THRESHOLDS)), np.nan)
    for label in np.flatnonzero(pairs.totals).tolist():
        precision = precision_at_hits(outcomes[pairs.span(label)])
        recall = np.arange(1, len(precision) + 1) / pairs.totals[label]
        curves[label] = np.append(precision, 0)[np.searchsorted(recall, RECALL_THRESHOLDS)]
    return curves


def _sweep(scores: np.ndarray, outcomes: np.ndarray, total: int) -> Sweep:
    def reaching(chosen: np.ndarray) -> np.ndarray:
        return chosen.sum() - np.searchsorted(np.sort(scores[chosen]), SCORE_THRESHOLDS.astype(scores.dtype))

    return Sweep(reaching(outcomes == HIT), reaching(outcomes != IGNORED), total)


def _explain(truth: Annotations, wrong: Detections, images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For detections that matched nothing: the kind of each, the object that it is about or -1, and their IoU."""
    box_type, boxes = wrong.box_type, wrong.boxes.double()
    labelled = box_type.from_corners(torch.tensor(truth.corners))
    extents = box_type.enclosing(boxes).numpy(), box_type.enclosing(labelled).numpy()
    rows, objects = touching(*extents, images, truth.owners)
    ious = box_type.overlaps(boxes[rows], labelled[objects], aligned=True).double().numpy()
    same, close = wrong.labels.numpy()[rows] == truth.labels[objects], ious >= LOWEST_IOU
    kinds = np.select([close & same, close], [Verdict.DUPLICATE, Verdict.CLASS], Verdict.LOCATION)

    telling = np.flatnonzero(close | (same & (ious >= NEAR_IOU)))
    telling = telling[np.lexsort((~same[telling], -ious[telling]))]
    explained, first = np.unique(rows[telling], return_index=True)
    best = telling[first]
    verdicts, targets, overlaps = np.full(len(wrong), Verdict.BACKGROUND), np.full(len(wrong), -1), np.zeros(len(wrong))
    verdicts[explained], targets[explained], overlaps[explained] = kinds[best], objects[best], ious[best]
    return verdicts, targets, overlaps


def _confusion(truth: Annotations, found: Detections, verdicts: np.ndarray, targets: np.ndarray) -> Confusion:
    """Each object that counts and each detection that counts is in exactly one cell."""
    background, labels = len(truth.classes), found.labels.numpy()
    claims = (verdicts == Verdict.CORRECT) | (verdicts == Verdict.CLASS)
    named = np.full(len(truth.labels), background)
    named[targets[claims]] = labels[claims]
    spare = ~claims & (verdicts != Verdict.IGNORED)
    actual = np.append(truth.labels[~truth.ignored], np.full(spare.sum(), background))
    return Confusion.count(actual, np.append(named[~truth.ignored], labels[spare]), background + 1)
