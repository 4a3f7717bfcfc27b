"""From a dataset's path and a split's name to labels that are ready to train on or to score."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats import Format, open_dataset
from toolbox.data.headers import reconcile
from toolbox.data.spelling import Spellings, folded, spelt_as
from toolbox.data.splits.rules import Splits
from toolbox.errors import InputError, did_you_mean, first_few

logger = logging.getLogger(__name__)


class BoxSplits(Splits[Annotations]):
    def __init__(self, path: str | os.PathLike[str], detailed: bool = False) -> None:
        self.dataset = open_dataset(path, detailed=detailed)
        super().__init__(self.dataset.path, self.dataset.splits, self.dataset.aliases)

    def read(self, name: str) -> Annotations:
        return self.dataset.read(name)

    def join(self, parts: Sequence[Annotations]) -> Annotations:
        parts = _spelt_alike(parts)
        classes = all_classes(self.dataset, parts)
        joined = reduce(Annotations.followed_by, (part.with_classes(classes) for part in parts))
        ids = joined.category_ids if self.dataset.lists_classes else tuple(range(1, len(classes) + 1))
        return replace(joined, source=self.path, category_ids=ids)

    def blank(self, labels: Annotations) -> np.ndarray:
        return labels.counts == 0


def read_split(
    path: str | os.PathLike[str], split: str | None = None, *, need_images: bool = True, detailed: bool = False
) -> Annotations:
    """The labels of `Splits.for_scoring`, with the true upright size of every image that exists.

    With `need_images`, an unreadable image is an error, and so is finding none at all. `detailed` adds masks
    and keypoints.
    """
    return reconcile(BoxSplits(path, detailed).for_scoring(split), need_images)


def for_model(labels: Annotations, classes: Sequence[str], subset: Sequence[str] | None) -> Annotations:
    """Labels that index a model's `classes` and, after those, the other classes that have objects.

    Only a `subset` that a person wrote leaves objects out.
    """
    if subset is not None:
        labels = _select(_respelt(labels, subset, merge=False), subset)
    labels = _respelt(labels, classes, merge=subset is None)
    if len(labels.labels) and not set(classes) & set(labels.classes):
        raise InputError(
            f"{labels.source}: the data's classes ({first_few(labels.classes)}) include none of the"
            f" model's ({first_few(classes)}). Classes match by name; check --data."
        )
    used = (labels.classes[label] for label in np.unique(labels.labels))
    return labels.with_classes(list(dict.fromkeys([*classes, *used])))


def with_one_class_list(
    dataset: Format, train: Annotations, val: Annotations, classes: Sequence[str] | None, learnt: Sequence[str] = ()
) -> tuple[Annotations, Annotations]:
    """Both splits, ready for a run. `classes` is a subset that a person wrote, and `learnt` those of a resumed run."""
    if classes is None:
        train, val = (_respelt(part, learnt or _usual_spellings(part)) for part in (train, val))
    train, val = _spelt_alike([train, val])
    known = all_classes(dataset, [train, val])
    if classes is not None:
        _check_subset(classes, known, dataset)
        train, val = (_respelt(part, classes, merge=False) for part in (train, val))
    train, val = (_select(part, known if classes is None else classes) for part in (train, val))
    if not len(train.labels):
        among = "" if classes is None else f" of the classes {first_few(classes)}"
        raise InputError(f"{dataset.path}: split {train.split!r} has no objects{among} to train on.")
    if unseen := [val.classes[label] for label in np.setdiff1d(val.labels, train.labels)]:
        logger.warning("%d class(es) occur in validation but not in training: %s.", len(unseen), first_few(unseen))
    return reconcile(train, need_images=True), reconcile(val, need_images=True)


def all_classes(dataset: Format, parts: Sequence[Annotations]) -> list[str]:
    names = list(dict.fromkeys(name for part in parts for name in part.classes))
    return names if dataset.lists_classes else sorted(names)


def _usual_spellings(labels: Annotations) -> list[str]:
    """Of the names that differ only by letter case, the one with the most objects."""
    rarest_first = np.bincount(labels.labels, minlength=len(labels.classes)).argsort(kind="stable")
    return list({folded(labels.classes[label]): labels.classes[label] for label in rarest_first}.values())


def _spelt_alike(parts: Sequence[Annotations]) -> list[Annotations]:
    alike: list[Annotations] = []
    for part in parts:
        alike.append(_respelt(part, [name for earlier in alike for name in earlier.classes]))
    return alike


def _respelt(labels: Annotations, known: Sequence[str], merge: bool = True) -> Annotations:
    names = spelt_as(labels.classes, known, f"{labels.source}, split {labels.split!r}", merge)
    if names == list(labels.classes):
        return labels
    classes = tuple(dict.fromkeys(names))
    numbers = np.array([classes.index(name) for name in names], np.int64)
    ids = tuple(labels.category_ids[names.index(name)] for name in classes)
    return replace(labels, classes=classes, category_ids=ids, labels=numbers[labels.labels])


def _check_subset(classes: Sequence[str], found: Sequence[str], dataset: Format) -> None:
    if isinstance(classes, str) or not len(classes) or not all(isinstance(name, str) for name in classes):
        raise InputError(f"classes: {classes!r} is not a list of names. The data has {first_few(found, 20)}.")
    if repeated := [name for name, times in Counter(classes).items() if times > 1]:
        raise InputError(f"classes: {repeated[0]!r} is listed twice.")
    known = dict.fromkeys(found)
    # A rare class may occur only in a split that was not asked for.
    for split in () if dataset.lists_classes else dataset.splits:
        if all(name in known for name in classes):
            break
        try:
            known |= dict.fromkeys(dataset.read(split).classes)
        except InputError:  # such as a test split whose labels were never published
            continue
    for name in classes:
        if Spellings(known).find(name, "classes") is None:
            raise InputError(
                f"classes: {name!r} is not a class of {dataset.path}.{did_you_mean(name, known)}"
                f" It has {first_few(known, 20)}."
            )


def _select(annotations: Annotations, classes: Sequence[str]) -> Annotations:
    counts = np.bincount(annotations.labels, minlength=len(annotations.classes)).tolist()
    dropped = {name: n for name, n in zip(annotations.classes, counts, strict=True) if n and name not in classes}
    if dropped:
        logger.warning(
            "%s, split %r: dropped %d object(s) whose class is not in the class list: %s.",
            *(annotations.source, annotations.split, sum(dropped.values())),
            first_few(f"{name} ({n})" for name, n in dropped.items()),
        )
    return annotations.with_classes(classes)
