"""Which split a name means, and what is held out when none is for validation. Every task follows these rules."""

import hashlib
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from toolbox import storage
from toolbox.errors import InputError, did_you_mean, first_few

logger = logging.getLogger(__name__)

HELD_OUT = "held-out"
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_VALIDATION = tuple(word for word, meant in SPLIT_WORDS.items() if meant == "val")


class Labels(Protocol):
    """A dataclass with the labels of one split."""

    @property
    def split(self) -> str: ...

    @property
    def paths(self) -> np.ndarray: ...

    def __len__(self) -> int: ...

    def take_images(self, images: np.ndarray | Sequence[int], /) -> Self: ...


L = TypeVar("L", bound=Labels)


class Splits(ABC, Generic[L]):
    """The splits of the dataset at `path`, which have `names`. `aliases` maps other names to those.

    A split is asked for by a name, by several joined with `+`, or as `held-out`.
    """

    def __init__(self, path: Path, names: Iterable[str], aliases: Mapping[str, str]) -> None:
        self.path, self.names, self.aliases = path, list(names), aliases

    @abstractmethod
    def read(self, name: str) -> L:
        """The labels of one of `names`."""

    @abstractmethod
    def join(self, parts: Sequence[L]) -> L:
        """Two or more splits that share no image, one after the other."""

    def held_rows(self, labels: L) -> list[int]:
        """A tenth, and at least one."""
        paths = labels.paths.tolist()
        keys = [(name_hash(path), path) for path in paths]
        return sorted(range(len(paths)), key=keys.__getitem__)[: max(1, len(paths) // 10)]

    @staticmethod
    def identities(labels: L) -> Iterable[str]:
        """What each image is known by, wherever the dataset has been moved."""
        return map(os.path.basename, labels.paths.tolist())

    def for_training(
        self, train_split: str | None = None, val_split: str | None = None, elsewhere: Self | None = None
    ) -> tuple[L, L]:
        """The labels to train on, and those to validate on, which may lie `elsewhere`."""
        train = self._chosen(train_split or self._to_train("--train-split"), "--train-split")
        if elsewhere is not None:
            val_split = val_split or elsewhere._to_score("--val-split")
        elif len(self.names) > 1:
            val_split = val_split or self._find("val")
        source = elsewhere or self
        if not val_split or source._means_held_out(val_split):
            train, val = self._hold_out(train)
            logger.info(
                "%s has no validation split, so a fixed tenth of %r is held out: %d image(s), leaving %d.",
                *(self.path, train.split, len(val), len(train)),
            )
        else:
            val = source._chosen(val_split, "--val-split")
        trained_on = set(train.paths.tolist())
        if shared := sum(path in trained_on for path in val.paths.tolist()):
            logger.warning(
                "%d of the %d validation images (%r) overlap the training images (%r), so validation scores will"
                " be too high. Choose other splits with --train-split or --val-split.",
                *(shared, len(val), val.split, train.split),
            )
        return train, val

    def for_scoring(self, split: str | None = None) -> L:
        """By default the validation split, the only one, or `test`. `held-out` is of the default training split."""
        if self._means_held_out(split):
            return self._hold_out(self._chosen(self._to_train("--split"), "--split"))[1]
        return self._chosen(split or self._to_score("--split"), "--split")

    @classmethod
    def facts(cls, train: L, val: L) -> dict[str, Any]:
        """What a checkpoint keeps of `for_training`'s result, for `for_checkpoint`."""
        return {"held_out_from": cls._fingerprint(train, val)} if val.split == HELD_OUT else {}

    def for_checkpoint(
        self, split: str | None, facts: Mapping[str, Any], same_data: bool, train_split: str | None
    ) -> L:
        """`for_scoring`, except that a run's own data, moved or not, gives what the run validated on."""
        if same_data and split in (None, HELD_OUT):
            return self.for_training(train_split, split)[1]
        labels = self.for_scoring(split)
        moved = split is None and "held_out_from" in facts and self._fingerprint(labels) == facts["held_out_from"]
        return self._hold_out(labels)[1] if moved else labels

    @classmethod
    def _fingerprint(cls, *parts: L) -> str:
        names = sorted(name for part in parts for name in cls.identities(part))
        return hashlib.sha256(repr(names).encode()).hexdigest()

    def _hold_out(self, labels: L) -> tuple[L, L]:
        held = np.sort(self.held_rows(labels))
        kept = np.delete(np.arange(len(labels)), held)
        # A lone image serves as both, which the overlap warning then reports.
        return labels.take_images(kept if len(kept) else held), _named(labels.take_images(held), HELD_OUT)

    def _means_held_out(self, split: str | None) -> bool:
        return split == HELD_OUT and not self._find(HELD_OUT)

    def _find(self, name: str) -> str | None:
        """The split that `name` means: letter case aside, and with any word for validation."""
        if name in self.names:
            return name
        known = {alias.lower(): split for alias, split in self.aliases.items()}
        known |= {split.lower(): split for split in self.names}
        wanted = [name.lower(), *(_VALIDATION if name.lower() in _VALIDATION else ())]
        return next((known[word] for word in wanted if word in known), None)

    def _only(self) -> str | None:
        return self.names[0] if len(self.names) == 1 else None

    def _to_train(self, flag: str) -> str:
        name = self._find("train") or self._find("trainval") or self._only()
        if name is None:
            raise InputError(f"{self.path} has no split 'train'. {self._choices(flag)}")
        return name

    def _to_score(self, flag: str) -> str:
        name = self._find("val") or self._only() or self._find("test")
        if name is None:
            raise InputError(f"{self.path} has no split 'val' or 'test'. {self._choices(flag)}")
        return name

    def _choices(self, flag: str) -> str:
        return f"Give {flag} one of these, or several joined by '+': {first_few(self.names, 20)}."

    def _chosen(self, split: str, flag: str) -> L:
        names = []
        for asked in [split] if self._find(split) else split.split("+"):
            name = self._find(asked.strip())
            if name is None:
                hint = did_you_mean(asked, self.names)
                raise InputError(f"{self.path} has no split {asked!r}.{hint} {self._choices(flag)}")
            names.append(name)
        parts = [self.read(name) for name in dict.fromkeys(names)]
        labels = parts[0]
        if len(parts) > 1:
            labels = _named(self.join(_without_repeats(parts)), "+".join(part.split for part in parts))
        if not len(labels):
            raise InputError(f"{self.path}: split {split!r} has no images. {self._choices(flag)}")
        return labels


def name_hash(path: str) -> bytes:
    """Images are held out in this order, so that nothing but their names can move them."""
    return hashlib.sha256(Path(path).stem.encode()).digest()


def same_place(root: str, other: str | None) -> bool:
    return other is not None and storage.absolute(root) == storage.absolute(other)


def _named(labels: L, split: str) -> L:
    return replace(labels, split=split)  # type: ignore[type-var]


def _without_repeats(parts: Sequence[L]) -> list[L]:
    distinct = []
    seen: set[str] = set()
    for part in parts:
        paths = part.paths.tolist()
        new = [image for image, path in enumerate(paths) if path not in seen]
        if repeats := len(part) - len(new):
            logger.warning("%d image(s) of %r are in an earlier split too, and count once.", repeats, part.split)
        distinct.append(part.take_images(new))
        seen.update(paths)
    return distinct
