"""From a dataset's path and a split's name to labels that are ready to train on or to score."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats import Format, open_dataset
from toolbox.data.headers import reconcile
from toolbox.errors import InputError, did_you_mean, first_few

logger = logging.getLogger(__name__)

HELD_OUT = "held-out"
_VALIDATION = ("val", "valid", "validation")


def split_names(path: str | os.PathLike[str]) -> list[str]:
    """A dataset without splits has one named `all`."""
    return list(open_dataset(path).splits)


def read_split(
    path: str | os.PathLike[str],
    split: str | None = None,
    *,
    classes: Sequence[str] | None = None,
    subset: bool = False,
    need_images: bool = True,
) -> Annotations:
    """The labels of one split, with the true upright size of every image that exists.

    Args:
        split: A name, several joined by `+`, or `held-out` for the tenth that `training_splits` sets aside
            from the default training split. By default the validation split, the only one, or `test`.
        classes: The class list to label by, matched by name. Objects of other classes are dropped.
        subset: Whether a person wrote `classes`, so that a name which the dataset lacks is a mistake.
        need_images: Whether a missing or unreadable image is an error.
    """
    dataset = open_dataset(path)
    if split == HELD_OUT and not _find(dataset, HELD_OUT):
        annotations = _hold_out(_read(dataset, _split_to_train(dataset, "--split"), "--split"))[1]
    else:
        annotations = _read(dataset, split or _split_to_score(dataset, "--split"), "--split")
    if classes is not None:
        if subset:
            _check_subset(classes, annotations.classes, dataset)
        elif len(annotations.labels) and not set(classes) & set(annotations.classes):
            raise InputError(
                f"{dataset.path}: the data's classes ({first_few(annotations.classes)}) include none of the"
                f" model's ({first_few(classes)}). Classes match by name; check --data."
            )
        annotations = _select(annotations, classes)
    return reconcile(annotations, need_images)


def training_splits(
    path: str | os.PathLike[str],
    train_split: str | None = None,
    val_split: str | None = None,
    *,
    val_path: str | os.PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
) -> tuple[Annotations, Annotations]:
    """The labels to train on and to validate on, with one class list.

    Without a validation split, a fixed tenth of the training images becomes one named `held-out`.
    `val_path` is another dataset to validate on; `classes` is a subset that a person wrote.
    """
    dataset = open_dataset(path)
    train = _read(dataset, train_split or _split_to_train(dataset, "--train-split"), "--train-split")
    if val_path is None or Path(val_path) == Path(path):
        val_dataset = dataset
        val_split = val_split or (_find(dataset, "val") if len(dataset.splits) > 1 else None)
    else:
        val_dataset = open_dataset(val_path)
        val_split = val_split or _split_to_score(val_dataset, "--val-split")

    if val_split is None or (val_split == HELD_OUT and not _find(val_dataset, HELD_OUT)):
        train, val = _hold_out(train)
        logger.info(
            "%s has no validation split, so a fixed tenth of %r is held out: %d image(s), leaving %d.",
            *(dataset.path, train.split, len(val), len(train)),
        )
    else:
        val = _read(val_dataset, val_split, "--val-split")
    if shared := _shared_images(train, val):
        logger.warning(
            "%d of the %d validation images (%r) overlap the training images (%r), so validation scores will"
            " be too high. Choose other splits with --train-split or --val-split.",
            *(shared, len(val), val.split, train.split),
        )

    known = all_classes(dataset, [train, val])
    if classes is not None:
        _check_subset(classes, known, dataset)
    train, val = (_select(part, known if classes is None else classes) for part in (train, val))
    if not len(train.labels):
        among = "" if classes is None else f" of the classes {first_few(classes)}"
        raise InputError(f"{dataset.path}: split {train.split!r} has no objects{among} to train on.")
    if unseen := [val.classes[label] for label in np.setdiff1d(val.labels, train.labels)]:
        logger.warning("%d class(es) occur in validation but not in training: %s.", len(unseen), first_few(unseen))
    return reconcile(train, need_images=True), reconcile(val, need_images=True)


def _find(dataset: Format, name: str) -> str | None:
    """The split that `name` means: letter case aside, and with any word for validation."""
    if name in dataset.splits:
        return name
    known = {split.lower(): split for split in dataset.splits}
    known = {alias.lower(): split for alias, split in dataset.aliases.items()} | known
    wanted = [name.lower(), *(_VALIDATION if name.lower() in _VALIDATION else ())]
    return next((known[word] for word in wanted if word in known), None)


def _only_split(dataset: Format) -> str | None:
    return next(iter(dataset.splits)) if len(dataset.splits) == 1 else None


def _split_to_train(dataset: Format, flag: str) -> str:
    name = _find(dataset, "train") or _find(dataset, "trainval") or _only_split(dataset)
    if name is None:
        raise InputError(f"{dataset.path} has no split 'train'. {_choices(dataset, flag)}")
    return name


def _split_to_score(dataset: Format, flag: str) -> str:
    name = _find(dataset, "val") or _only_split(dataset) or _find(dataset, "test")
    if name is None:
        raise InputError(f"{dataset.path} has no split 'val' or 'test'. {_choices(dataset, flag)}")
    return name


def _choices(dataset: Format, flag: str) -> str:
    return f"Give {flag} one of these, or several joined by '+': {first_few(dataset.splits, 20)}."


def _read(dataset: Format, split: str, flag: str) -> Annotations:
    names = []
    for asked in [split] if _find(dataset, split) else split.split("+"):
        name = _find(dataset, asked.strip())
        if name is None:
            hint = did_you_mean(asked, dataset.splits)
            raise InputError(f"{dataset.path} has no split {asked!r}.{hint} {_choices(dataset, flag)}")
        names.append(name)
    parts = [dataset.read(name) for name in dict.fromkeys(names)]
    annotations = parts[0] if len(parts) == 1 else _join(dataset, parts)
    if not len(annotations):
        raise InputError(f"{dataset.path}: split {split!r} has no images. {_choices(dataset, flag)}")
    return annotations


def _join(dataset: Format, parts: list[Annotations]) -> Annotations:
    classes = all_classes(dataset, parts)
    distinct: list[Annotations] = []
    seen: set[str] = set()
    for part in parts:
        paths = part.paths.tolist()
        new = [image for image, path in enumerate(paths) if path not in seen]
        if repeats := len(part) - len(new):
            logger.warning("%d image(s) of %r are in an earlier split too, and count once.", repeats, part.split)
        distinct.append(part.take_images(new).with_classes(classes))
        seen.update(paths)
    joined = replace(reduce(Annotations.followed_by, distinct), source=dataset.path)
    return joined if dataset.lists_classes else replace(joined, category_ids=tuple(range(1, len(classes) + 1)))


def _hold_out(annotations: Annotations) -> tuple[Annotations, Annotations]:
    """Nine tenths and a tenth, chosen by a hash of each file's name so that nothing else can move them."""
    paths = annotations.paths.tolist()
    keys = [(hashlib.sha256(Path(path).stem.encode()).digest(), path) for path in paths]
    ranked = sorted(range(len(paths)), key=keys.__getitem__)
    tenth = max(1, len(paths) // 10)
    # A lone image serves as both, which the overlap warning then reports.
    kept, held = sorted(ranked[tenth:]) or ranked, sorted(ranked[:tenth])
    return annotations.take_images(kept), replace(annotations.take_images(held), split=HELD_OUT)


def _shared_images(train: Annotations, val: Annotations) -> int:
    trained_on = set(train.paths.tolist())
    return sum(path in trained_on for path in val.paths.tolist())


def all_classes(dataset: Format, parts: Sequence[Annotations]) -> list[str]:
    names = list(dict.fromkeys(name for part in parts for name in part.classes))
    return names if dataset.lists_classes else sorted(names)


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
        if name not in known:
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
