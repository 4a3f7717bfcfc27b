"""Class folders: `ROOT/CLASS/image.jpg`, or `ROOT/SPLIT/CLASS/image.jpg`."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from toolbox.data.classification.labels import ClassLabels
from toolbox.data.folders import listing
from toolbox.data.images import find_images, is_image
from toolbox.data.split_rules import SPLIT_WORDS, Splits, name_hash
from toolbox.errors import InputError, first_few
from toolbox.registry import FORMATS

logger = logging.getLogger(__name__)


def class_folder_splits(path: str | os.PathLike[str]) -> dict[str, ClassLabels] | None:
    """Each split's labels, all with one sorted list of classes, or None if `path` is not class folders.

    It takes two classes, and no detection labels. Without split folders there is one split, `all`.
    No image is opened.
    """
    root = Path(os.path.abspath(os.path.expanduser(path)))
    names = listing(root)[0]
    if not names or any(FORMATS.get(name).detect(root) is not None for name in FORMATS.names()):
        return None
    roles = [name for name in names if name.lower() in SPLIT_WORDS]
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


class ClassFolders(Splits[ClassLabels]):
    def __init__(self, splits: dict[str, ClassLabels]) -> None:
        first = next(iter(splits.values()))
        aliases = {SPLIT_WORDS[name.lower()]: name for name in splits if name.lower() in SPLIT_WORDS}
        super().__init__(first.source, splits, aliases)
        self.classes, self._splits = first.classes, splits

    def read(self, name: str) -> ClassLabels:
        return self._splits[name]

    def join(self, parts: Sequence[ClassLabels]) -> ClassLabels:
        paths, labels = np.concatenate([part.paths for part in parts]), np.concatenate([part.labels for part in parts])
        return replace(parts[0], paths=paths, labels=labels)

    def held_rows(self, labels: ClassLabels) -> list[int]:
        """A tenth of each class, and at least one. A class's only image stays in training."""
        keys, held = [name_hash(path) for path in labels.paths.tolist()], []
        for label in np.unique(labels.labels):
            members = sorted(np.flatnonzero(labels.labels == label).tolist(), key=keys.__getitem__)
            held += members[: max(len(members) // 10, min(len(members) - 1, 1))]
        if not held:
            raise InputError(f"{labels.source}: with one image of each class, none can be held out. Add more images.")
        return held

    @staticmethod
    def identities(labels: ClassLabels) -> Iterable[str]:
        """With their folders, since each class may number its images from 1."""
        return (os.path.relpath(path, labels.source) for path in labels.paths.tolist())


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
    return replace(labels, classes=tuple(classes), labels=renamed).take_images(np.flatnonzero(renamed >= 0))
