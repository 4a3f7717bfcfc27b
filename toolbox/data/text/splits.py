"""From a source of text data and a split's name to labels, by the rules that detection follows."""

import logging
from typing import Any

from toolbox.data.splits import HELD_OUT, _choices, _find, _hold_out, _shared_images, _split_to_score, _split_to_train
from toolbox.data.text.labels import TextLabels
from toolbox.errors import InputError, did_you_mean

logger = logging.getLogger(__name__)

Source = Any
"""A `TextSource`. Detection's helpers need only what it shares with a `Format`, as `TextLabels` with `Annotations`."""


def read_split(source: Source, split: str | None) -> Any:
    """`split` is a name, several joined by `+`, or `held-out`. By default `val`, the only one, or `test`."""
    if split == HELD_OUT and not _find(source, HELD_OUT):
        return _hold_out(_read(source, _split_to_train(source, "--split"), "--split"))[1]
    return _read(source, split or _split_to_score(source, "--split"), "--split")


def training_splits(
    source: Source, train_split: str | None, val_split: str | None, val_source: Source = None
) -> tuple[TextLabels, TextLabels]:
    """The labels to train on and to validate on. Without a validation split, a fixed tenth is held out."""
    val: Any
    train = _read(source, train_split or _split_to_train(source, "--train-split"), "--train-split")
    if val_source is not None:
        val_split = val_split or _split_to_score(val_source, "--val-split")
    elif len(source.splits) > 1:
        val_split = val_split or _find(source, "val")
    if val_split is None or (val_split == HELD_OUT and not _find(val_source or source, HELD_OUT)):
        train, val = _hold_out(train)
        logger.info(
            "%s has no validation split, so a fixed tenth of %r is held out: %d image(s), leaving %d.",
            *(source.path, train.split, len(val), len(train)),
        )
    else:
        val = _read(val_source or source, val_split, "--val-split")
    if shared := _shared_images(train, val):
        logger.warning(
            "%d of the %d validation images (%r) overlap the training images (%r), so validation scores will"
            " be too high. Choose other splits with --train-split or --val-split.",
            *(shared, len(val), val.split, train.split),
        )
    return train, val


def _read(source: Source, split: str, flag: str) -> Any:
    names = []
    for asked in [split] if _find(source, split) else split.split("+"):
        name = _find(source, asked.strip())
        if name is None:
            hint = did_you_mean(asked, source.splits)
            raise InputError(f"{source.path} has no split {asked!r}.{hint} {_choices(source, flag)}")
        names.append(name)
    labels = source.read(*names)
    if not len(labels):
        raise InputError(f"{source.path}: split {split!r} has no images. {_choices(source, flag)}")
    return labels
