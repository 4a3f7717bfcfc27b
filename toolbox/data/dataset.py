"""What the engine asks of a dataset, whatever its task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from toolbox.data.facts import Facts
from toolbox.data.sample import Size
from toolbox.data.seeding import Draw
from toolbox.structures import Batch


class Dataset(ABC):
    """The constructor only checks its settings. One of the `open_` methods reads the labels."""

    truth: Any
    """The labels, as this task's metrics take them."""

    task: ClassVar[str | None] = None
    """That of the models which it can train, or None for any."""

    path_keys: ClassVar[Sequence[str]] = ("data_root",)
    """The settings that are paths, which a run stores as absolute ones. With `.*`, a list of them will do."""

    example_facts: ClassVar[Facts] = {"classes": ["object"]}
    """Made-up facts of the kind that `open_for_training` returns, to check a model's config before data is read."""

    earlier: Facts = {}  # noqa: RUF012
    """Set before `open_for_training`: the facts of the run that is resumed, or `seen` of the weights it starts from."""

    misfits: Sequence[str] = ()
    """`open_for_training` may set this: a sentence for each way in which the config does not suit the data."""

    # The `open_` methods may set these for a dataset that is scored.

    shared: frozenset[str] = frozenset()
    """Those of `truth.paths` that the model was trained on, or on copies or variants of."""

    tiling: Mapping[str, Any] | None = None
    """The tiles to predict in, unless the config says otherwise."""

    unknown_classes: Mapping[str, int] = {}
    """How many labels each class has that the model lacks. They come last in `truth.classes`."""

    @abstractmethod
    def open_for_training(self, validation: Self) -> Facts:
        """Open this dataset and `validation`, and return what a model must know of the data, such as `classes`."""

    @abstractmethod
    def open_for_testing(self, facts: Facts, training: Self) -> Facts:
        """Open for a model that was built from `facts`, and return them as this data changes them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def keep(self, indices: Sequence[int]) -> None:
        """Forget all other samples."""

    @abstractmethod
    def groups(self) -> np.ndarray:
        """[N]: samples of one group have like shapes, and are batched together."""

    @abstractmethod
    def name(self, index: int) -> str:
        """The sample's file, for messages."""

    @abstractmethod
    def input_size(self, draw: Draw) -> Size:
        """The size after augmentation, found without reading the image."""

    @abstractmethod
    def batch(self, draws: Sequence[Draw], size: Size) -> Batch:
        """Read, augment and pad to `size`. With no draws, one blank image with no labels."""

    @abstractmethod
    def blank_result(self) -> Any:
        """The prediction of a model that finds nothing."""

    def distinct(self) -> int:
        """How many samples it trains on, without any repeats."""
        return len(self)

    def comparable(self, prediction: Any) -> Any:
        """A model's prediction, in the terms of `truth`."""
        return prediction


def unknown_classes(classes: Sequence[str], labels: np.ndarray, known: int) -> dict[str, int]:
    return dict(zip(classes[known:], np.bincount(labels, minlength=len(classes))[known:].tolist(), strict=True))
