"""Class folders: `ROOT/CLASS/image.jpg`, or `ROOT/SPLIT/CLASS/image.jpg`."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from toolbox.data.classification.labels import ClassLabels
from toolbox.data.folders import listing
from toolbox.data.images import find_images, is_image
from toolbox.data.splits import HELD_OUT
from toolbox.errors import InputError, did_you_mean, first_few
from toolbox.registry import FORMATS

logger = logging.getLogger(__name__)

_ROLES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}


def class_folder_splits(path: str | os.PathLike[str]) -> dict[str, ClassLabels] | None:
    """Each split's labels, all with one sorted list of classes, or None if `path` is not class folders.

    It takes two classes, and no detection labels. Without split folders there is one split, `all`.
    No image is opened.
    """
    root = Path(os.path.abspath(os.path.expanduser(path)))
    names = listing(root)[0]
    if not names or any(FORMATS.get(name).detect(root) is not None for name in FORMATS.names()):
        return None
    roles = [name for name in names if _role(name)]
    # A folder named "train" that holds images and no folders is a class: COCO has one.
    has_splits = any(listing(root / name)[0] for name in roles) or roles == names
    places = {name: root / name for name in names} if has_splits else {"all": root}
    found = {split: _images_by_class(place) for split, place in places.items()}
    classes = tuple(sorted({name for images in found.values() for name in images}))
    if len(classes) < 2:
        return None
    for place in places.values():
        if loose := [name for name in listing(place)[1] if is_image(name)]:
            logger.warning(
                "%s: %d image(s) in no class's folder are left out: %s.", place, len(loose), first_few(loose)
            )
    numbers = {name: number for number, name in enumerate(classes)}
    return {
        split: ClassLabels(
            source=root,
            split=split,
            classes=classes,
            paths=np.array([str(file) for files in images.values() for file in files], np.dtypes.StringDType()),
            labels=np.repeat([numbers[name] for name in images], [len(files) for files in images.values()]),
        )
        for split, images in found.items()
        if images
    }


def _images_by_class(folder: Path) -> dict[str, list[Path]]:
    images = {name: find_images(folder / name) for name in listing(folder)[0]}
    for file in (file for files in images.values() for file in files):
        try:
            str(file).encode()
        except UnicodeEncodeError:
            raise InputError(f"{str(file)!a}: the name is not valid Unicode. Rename it.") from None
    return {name: files for name, files in images.items() if files}


def _role(name: str) -> str | None:
    return next((role for role, words in _ROLES.items() if name.lower() in words), None)


class ClassFolders:
    """Chooses among `splits` by the rules that hold for detection datasets."""

    def __init__(self, splits: dict[str, ClassLabels]) -> None:
        self.splits = splits
        first = next(iter(splits.values()))
        self.path, self.classes = first.source, first.classes

    def for_training(
        self, train_split: str | None, val_split: str | None, elsewhere: "ClassFolders | None" = None
    ) -> tuple[ClassLabels, ClassLabels]:
        """The labels to train on and to validate on, which may lie `elsewhere`."""
        train = self._read(train_split or self._first_of(["train"], "--train-split"), "--train-split")
        if elsewhere:
            return train, elsewhere.for_testing(val_split, "--val-split")
        val_split = val_split or (self._find("val") if len(self.splits) > 1 else None) or HELD_OUT
        if val_split == HELD_OUT and not self._find(HELD_OUT):
            train, val = _hold_out(train)
            logger.info(
                "%s has no validation split, so a fixed tenth of each class is held out: %d image(s), leaving %d.",
                *(self.path, len(val), len(train)),
            )
            return train, val
        val = self._read(val_split, "--val-split")
        if shared := len(set(train.paths.tolist()) & set(val.paths.tolist())):
            logger.warning(
                "%d of the validation images overlap the training images, so scores will be too high.", shared
            )
        return train, val

    def for_testing(self, split: str | None, flag: str = "--split") -> ClassLabels:
        if split == HELD_OUT and not self._find(HELD_OUT):
            return _hold_out(self._read(self._first_of(["train"], flag), flag))[1]
        return self._read(split or self._first_of(["val", "test"], flag), flag)

    def _find(self, asked: str) -> str | None:
        if asked in self.splits:
            return asked
        meant = _role(asked) or asked.lower()
        return next((name for name in self.splits if (_role(name) or name.lower()) == meant), None)

    def _first_of(self, roles: Sequence[str], flag: str) -> str:
        only = next(iter(self.splits)) if len(self.splits) == 1 else None
        return next(filter(None, map(self._find, roles)), only) or self._named(roles[0], flag)

    def _named(self, asked: str, flag: str) -> str:
        if name := self._find(asked):
            return name
        raise InputError(
            f"{self.path} has no split {asked!r}.{did_you_mean(asked, self.splits)}"
            f" Give {flag} one of these, or several joined by '+': {first_few(self.splits, 20)}."
        )

    def _read(self, split: str, flag: str) -> ClassLabels:
        asked = [split] if self._find(split) else split.split("+")
        parts = [self.splits[name] for name in dict.fromkeys(self._named(name.strip(), flag) for name in asked)]
        return replace(
            parts[0],
            split="+".join(part.split for part in parts),
            paths=np.concatenate([part.paths for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
        )


def _hold_out(labels: ClassLabels) -> tuple[ClassLabels, ClassLabels]:
    """Nine tenths and a tenth of each class, by a hash of each file's name. A class's only image stays in training."""
    keys = np.array([hashlib.sha256(Path(path).stem.encode()).hexdigest() for path in labels.paths.tolist()])
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels.labels):
        members = np.flatnonzero(labels.labels == label)
        held[members[keys[members].argsort(kind="stable")][: max(len(members) // 10, min(len(members) - 1, 1))]] = True
    if not held.any():
        raise InputError(f"{labels.source}: with one image of each class, none can be held out. Add more images.")
    return labels.take(np.flatnonzero(~held)), replace(labels.take(np.flatnonzero(held)), split=HELD_OUT)


def with_classes(labels: ClassLabels, classes: Sequence[str]) -> ClassLabels:
    """Labels that index `classes`, matched by name. Images of other classes go, with a warning."""
    numbers = {name: number for number, name in enumerate(classes)}
    renamed = np.array([numbers.get(name, -1) for name in labels.classes], np.int64)[labels.labels]
    where, others = f"{labels.source}, split {labels.split!r}", np.unique(labels.labels[renamed < 0])
    names = first_few(labels.classes[label] for label in others)
    if (renamed < 0).all():
        raise InputError(
            f"{where}: its classes ({names}) include none of the model's ({first_few(classes)})."
            " Classes match by name; check --data."
        )
    if len(others):
        logger.warning(
            "%s: dropped %d image(s) whose class is not in the class list: %s.", where, sum(renamed < 0), names
        )
    return replace(labels, classes=tuple(classes), labels=renamed).take(np.flatnonzero(renamed >= 0))
