"""The dataset that a classifier's config names."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from toolbox import storage
from toolbox.arguments import Spec, require
from toolbox.data.dataset import Dataset, unknown_classes
from toolbox.data.facts import Facts, level_facts, levels_in
from toolbox.data.io.folders import listing
from toolbox.data.io.images import fit_levels
from toolbox.data.loading.collate import collate_images
from toolbox.data.sample import Sample, Size
from toolbox.data.seeding import Draw
from toolbox.data.spelling import Spellings
from toolbox.data.transforms import Pipeline
from toolbox.deferred import torch
from toolbox.errors import InputError, did_you_mean, first_few
from toolbox.registry import DATASETS, FORMATS
from toolbox.structures import Batch, Classification, ClassTargets
from toolbox.tasks.classification.crops import Crops
from toolbox.tasks.classification.folders import ClassFolders, class_folder_splits, with_classes
from toolbox.tasks.classification.labels import ClassLabels
from toolbox.tasks.detection.dataset import DetectionDataset

logger = logging.getLogger(__name__)


@DATASETS.register_module()
class ClassificationDataset(Dataset):
    """One split of the class folders at `data_root`, or the objects of the detection dataset there.

    `balance_classes` draws every class equally often in training. A sample with a side over `max_side`
    is shrunk before the pipeline, so that more fit in the `cache_mb` megabytes that are kept in memory.
    """

    task = "classification"
    truth: ClassLabels

    def __init__(
        self,
        pipeline: Sequence[Spec],
        data_root: str | None = None,
        split: str | None = None,
        metainfo: Spec | None = None,
        balance_classes: bool = False,
        max_side: int | None = None,
        cache_mb: float = 512,
    ) -> None:
        require(max_side is None or max_side > 0, "max_side is above 0")
        require(0 <= cache_mb < float("inf"), "cache_mb is 0 or more")
        self.pipeline, self.data_root, self.split = Pipeline(pipeline), data_root, split
        self.balance_classes, self.max_side, self.cache_mb = balance_classes, max_side, cache_mb
        self._objects = DetectionDataset([], data_root, split, metainfo)

    def open_for_training(self, validation: Self) -> Facts:
        if self.data_root is None:
            raise InputError("There is no data to train on. Name it with --data PATH.")
        if validation.balance_classes:
            raise InputError("val_dataloader.dataset.balance_classes: only training is balanced. Remove it.")
        folders = _class_folders(self.data_root)
        separate = validation.data_root not in (None, self.data_root)
        elsewhere = _class_folders(str(validation.data_root)) if separate else None
        if separate and (folders is None) != (elsewhere is None):
            raise InputError(
                f"{self.data_root} and {validation.data_root}: only one of them is class folders."
                " Validate on data of the training data's kind, and score the other with `tbx test --data`."
            )
        if folders:
            train, val = folders.for_training(self.split, validation.split, elsewhere, self.earlier)
            validation.shared = folders.shared
            classes, subset = self._chosen_classes(folders, validation), self._objects.classes
            train, val = with_classes(train, classes, subset), with_classes(val, classes, subset)
            validation.unknown_classes = unknown_classes(val.classes, val.labels, len(classes))
            digests = [folders.digest(side, side.labels) for side in (train, val)]
            facts: Facts = {"classes": classes, "digests": digests, **folders.seen.facts()}
            facts |= level_facts(self.earlier, lambda: fit_levels(train.paths.tolist()))
        else:
            self._objects.earlier = self.earlier
            facts = self._objects.open_for_training(validation._objects)
            del facts["max_objects"]
            facts.pop("tiling", None)
            validation.shared = validation._objects.shared
            train, val = (ClassLabels.of_objects(part._objects.truth) for part in (self, validation))
        self._use(replace(train, levels=levels_in(facts)))
        validation._use(replace(val, levels=levels_in(facts)))
        counts = np.bincount(train.labels, minlength=len(train.classes))
        shares = first_few((f"{train.classes[label]} {counts[label]}" for label in (-counts).argsort()), 10)
        logger.info("Classifying %d samples (%s), and %d in validation", len(train), shares, len(val))
        if folders and (unseen := [train.classes[label] for label in np.flatnonzero(counts == 0)]):
            logger.warning("%d class(es) have no training image: %s.", len(unseen), first_few(unseen))
        return facts

    def _chosen_classes(self, folders: ClassFolders, validation: Self) -> list[str]:
        chosen = self._objects.classes
        if validation._objects.classes not in (None, chosen):
            raise InputError("val_dataloader.dataset.metainfo: classes are set once, in train_dataloader.dataset.")
        for name in chosen or ():
            if Spellings(folders.classes).find(name, "metainfo.classes") is None:
                hint = did_you_mean(name, folders.classes) or f" It has {first_few(folders.classes, 20)}."
                raise InputError(f"metainfo.classes: {folders.path} has no folder of images named {name!r}.{hint}")
        return list(dict.fromkeys(chosen or folders.classes))

    def open_for_testing(self, facts: Facts, training: Self) -> Facts:
        root = self.data_root or training.data_root
        self.balance_classes = False
        if root is None or not (folders := _class_folders(root)):
            self._objects.open_for_testing(facts, training._objects)
            truth, self.shared = ClassLabels.of_objects(self._objects.truth), self._objects.shared
        else:
            truth, self.shared = folders.for_checkpoint(root, self.split, facts, training, _class_folders)
            truth = with_classes(truth, facts["classes"], self._objects.classes or training._objects.classes)
            logger.info("Testing on split %r of %s: %d images", truth.split, root, len(truth))
        self._use(replace(truth, levels=levels_in(facts)))
        self.unknown_classes = unknown_classes(truth.classes, truth.labels, len(facts["classes"]))
        return facts

    def _use(self, truth: ClassLabels) -> None:
        self.truth, self._crops = truth, Crops(truth, self.max_side, int(self.cache_mb * 2**20))
        order = truth.labels.argsort(kind="stable")
        self._by_class = np.split(order, np.flatnonzero(np.diff(truth.labels[order])) + 1)

    def __len__(self) -> int:
        return len(self.truth)

    def keep(self, indices: Sequence[int]) -> None:
        self._use(self.truth.take_images(indices))

    def groups(self) -> np.ndarray:
        # Shape goes with class, and batches of one shape would skew batch norm.
        return np.zeros(len(self), bool)

    def name(self, index: int) -> str:
        return self.truth.name(index)

    def input_size(self, draw: Draw) -> Size:
        width, height = self._crops.sizes[self._index(draw)].tolist()
        return self.pipeline.output_size((width, height), draw)

    def batch(self, draws: Sequence[Draw], size: Size) -> Batch:
        indices = [self._index(draw) for draw in draws]
        samples = [self.pipeline(Sample.unlabelled(self._crops[i]), d) for i, d in zip(indices, draws, strict=True)]
        blank = Sample.unlabelled(np.zeros((size[1], size[0], 3), np.uint8))
        labels = self.truth.labels[indices].tolist() or [-1]
        return collate_images(samples or [blank], size, ClassTargets(torch.tensor(labels)))

    def _index(self, draw: Draw) -> int:
        if not self.balance_classes:
            return draw.index
        rng = draw.rng(step=len(self.pipeline.steps))
        members = self._by_class[rng.integers(len(self._by_class))]
        return int(members[rng.integers(len(members))])

    def blank_result(self) -> Classification:
        return Classification(np.full(len(self.truth.classes), 1 / len(self.truth.classes), np.float32))

    def comparable(self, prediction: Classification) -> Classification:
        lacking = len(self.truth.classes) - len(prediction.probabilities)
        return replace(prediction, probabilities=np.pad(prediction.probabilities, (0, lacking)))


def _class_folders(root: str) -> ClassFolders | None:
    """None leaves `root` to the detection formats."""
    path = storage.local_dataset(root).absolute()
    if splits := class_folder_splits(path):
        return ClassFolders(splits)
    if any(listing(path)) and all(FORMATS.get(name).detect(path) is None for name in FORMATS.names()):
        raise InputError(
            f"{root}: found neither class folders nor labels of objects. Put the images of two or more classes"
            " in CLASS/ or SPLIT/CLASS/ folders, or give --data a detection dataset."
        )
    return None
