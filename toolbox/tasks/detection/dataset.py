"""Images with boxes, from any format that we can read."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np

from toolbox import storage
from toolbox.arguments import Spec, call_with, require
from toolbox.data.annotations import Annotations
from toolbox.data.dataset import Dataset, unknown_classes
from toolbox.data.facts import Facts, level_facts, scale_in
from toolbox.data.headers import images_present, reconcile, require_images
from toolbox.data.io.bands import Bands
from toolbox.data.io.cache import PixelCache
from toolbox.data.io.images import Scale, fit_levels, read_image, read_shrunk
from toolbox.data.io.rasters import is_raster
from toolbox.data.io.scenes import LARGE, fit_bands, open_image
from toolbox.data.loading.collate import collate
from toolbox.data.sample import Sample, Size
from toolbox.data.seeding import Draw
from toolbox.data.splits.boxes import for_model, with_one_class_list
from toolbox.data.splits.origins import tile_facts
from toolbox.data.transforms import Pipeline
from toolbox.deferred import torch
from toolbox.errors import InputError
from toolbox.registry import DATASETS
from toolbox.structures import HORIZONTAL, ROTATED, Batch, BoxType, Detections
from toolbox.tasks.detection.areas import SceneSplits
from toolbox.tasks.detection.before_training import check_before_training, misfits
from toolbox.tasks.detection.filters import TrainingFilter, without_missing_images
from toolbox.tasks.detection.ground import Ground, at_one_resolution, resolutions
from toolbox.tasks.detection.learnt_fields import arranged, field_numbers, mirror_misfits, require_fields, with_only

logger = logging.getLogger(__name__)

_SIZED_IMAGES, _SIZED_OBJECTS = 500, 1000


@DATASETS.register_module()
class DetectionDataset(Dataset):
    """One split of the dataset at `data_root`, a folder, annotation file or URL whose format is detected.

    `metainfo=dict(classes=[...])` keeps only those classes, in that order. Validation takes its
    classes from training, and also its `data_root` unless it has its own.
    `final_stage=dict(fraction=0.1)` leaves mosaic and mix-up out of the last tenth of a run, or gives
    that its own `pipeline`. Training keeps up to `cache_mb` megabytes of decoded images, or by default all if they
    fit easily. With `repeat_below=t`, an image whose rarest class is in a share f < t of the images is drawn
    sqrt(t / f) times an epoch (Gupta et al., 2019).
    `bands` chooses among those of the images, counting from 1.
    """

    task = "detection"
    truth: Annotations
    levels: Scale | None = None
    ground: Ground | None = None
    _cache: PixelCache | None = None

    def __init__(
        self,
        pipeline: Sequence[Spec],
        data_root: str | None = None,
        split: str | None = None,
        metainfo: Spec | None = None,
        filter_cfg: Spec | None = None,
        final_stage: Spec | None = None,
        cache_mb: float | None = None,
        repeat_below: float = 0,
        box_type: BoxType = HORIZONTAL,
        learnt_fields: Sequence[str] = (),
        bands: Sequence[int] | None = None,
    ) -> None:
        self.bands = bands
        require(
            0 <= (cache_mb or 0) < float("inf") and 0 <= repeat_below <= 1,
            "cache_mb is 0 or more, and repeat_below 0 to 1",
        )
        self.cache_mb, self.repeat_below, self.learnt_fields = cache_mb, repeat_below, learnt_fields
        self.pipeline, self.data_root, self.split, self.box_type = Pipeline(pipeline), data_root, split, box_type
        self.classes = call_with(_metainfo, metainfo or {}, "metainfo")
        self.filter = call_with(TrainingFilter, filter_cfg or {}, "filter_cfg")
        self.final_stage = call_with(_final_stage, final_stage or {"fraction": 0}, "final_stage", first=self.pipeline)

    def open_for_training(self, validation: Self) -> Facts:
        if validation.classes not in (None, self.classes):
            raise InputError("val_dataloader.dataset.metainfo: classes are set once, in train_dataloader.dataset.")
        if self.data_root is None:
            raise InputError("There is no data to train on. Name it with --data PATH.")
        splits = self._splits(self.data_root)
        elsewhere = None if validation.data_root in (None, self.data_root) else self._splits(str(validation.data_root))
        # A tenth is held out before missing images go, so that no image changes sides when they appear.
        sides = splits.for_training(self.split, validation.split, elsewhere, self.earlier)
        sides = with_one_class_list(splits.dataset, *sides, self.classes, self.earlier.get("classes", ()))
        train, validation.truth = self.filter.present(*map(self._as_learnt, sides))
        self.truth, on_ground = at_one_resolution(self.filter(train), self.earlier)
        self.truth = arranged(self.truth, self.earlier.get("about_fields", {}))
        self._require_fields()
        check_before_training(self.truth, validation.truth, self.pipeline)
        for role, labels in (("Training", self.truth), ("Validation", validation.truth)):
            counts = len(labels), len(labels.labels)
            logger.info("%s: %s split %r, %d images, %d objects", role, labels.format, labels.split, *counts)
        if self.box_type is ROTATED and not train.oriented:
            logger.warning("%s holds only upright boxes, so a rotated model learns no angles from it.", train.source)
        most = max(train.counts.max(), validation.truth.counts.max())
        facts: Facts = {"classes": list(train.classes), "max_objects": int(most)}
        facts["object_sizes"] = object_sizes(self.truth, self.pipeline)
        facts["category_ids"] = list(train.category_ids)
        facts["validated_on"] = _digest(validation.truth.paths)
        facts["digests"] = [
            splits.digest(side, side.offsets, side.corners, side.labels, side.crowd, side.difficult, side.areas, *more)
            for side in (self.truth, validation.truth)
            for more in [field_numbers(side, self.learnt_fields)]
        ]
        cut = tile_facts(paths := train.paths.tolist())
        facts |= {"tiling": cut["tiling"]} if cut else {}
        facts |= self._band_facts() or level_facts(self.earlier, lambda: fit_levels(paths) or cut.get("levels"))
        facts |= on_ground
        if splits.areas:
            facts["held_out_areas"] = {mark: list(map(list, windows)) for mark, windows in splits.areas.items()}
        self.levels = scale_in(facts)
        if about := {name: own for name, field in self.truth.fields.typed().items() if (own := field.about())}:
            facts["about_fields"] = about
        fields = validation.truth.fields.filled(self.truth.fields, len(validation.truth.labels))  # for its losses
        validation.truth = arranged(replace(validation.truth, fields=fields), about)
        validation._follow(facts)
        validation.shared = splits.shared
        self.misfits = misfits(self.truth, self.pipeline) + mirror_misfits(self.truth, self.pipeline)
        held = self.truth.sizes * ~np.array([*map(self._is_large, range(len(self)))])[:, None]
        self._cache = PixelCache(held, self.cache_mb and self.cache_mb * 2**20, self._band_count)
        self._files = np.repeat(np.arange(len(self)), _repeats(self.truth, self.repeat_below))
        if self.repeat_below:
            self.truth = self.truth.take_images(self._files)
        return facts | splits.seen.facts()

    def open_for_testing(self, facts: Facts, training: Self) -> Facts:
        root = self.data_root or training.data_root
        if root is None:
            raise InputError("There is no data to test on. Name it with --data PATH.")
        labels, self.shared = self._splits(root).for_checkpoint(root, self.split, facts, training, _splits)
        labels = reconcile(for_model(labels, facts["classes"], self.classes or training.classes), need_images=True)
        self.truth = arranged(self._as_learnt(labels), facts.get("about_fields", {}))
        if not (present := images_present(self.truth)).all():
            # A score of part of a split would pass for the whole's. Only the run's own validation is repeated.
            if _digest(self.truth.paths[present]) != facts.get("validated_on"):
                require_images(self.truth)
            (self.truth,) = without_missing_images(self.truth)
        self.unknown_classes = unknown_classes(self.truth.classes, self.truth.labels, len(facts["classes"]))
        self._follow(facts)
        logger.info("Testing on split %r of %s: %d images", self.truth.split, root, len(self))
        learnt = facts.get("max_objects", 0)
        return {**facts, "max_objects": max(learnt, int(self.truth.counts.max())), "learnt_objects": learnt}

    def _band_facts(self) -> Facts:
        if "classes" in self.earlier:
            return {"bands": self.earlier["bands"]} if "bands" in self.earlier else {}
        centres = np.split(self.truth.corners.mean(1), self.truth.offsets[1:-1])
        bands = fit_bands(self.truth.paths.tolist(), centres, self.bands)
        return {"bands": asdict(bands)} if bands else {}

    @property
    def _band_count(self) -> int | None:
        return len(self.levels.used) if isinstance(self.levels, Bands) else None

    def _is_large(self, index: int) -> bool:
        bands = max(self.levels.count if isinstance(self.levels, Bands) else 3, 3)
        return self.truth.sizes[index].prod() * bands > LARGE and is_raster(self.name(index))

    def _splits(self, root: str) -> SceneSplits:
        return _splits(root, detailed=bool(self.learnt_fields))

    def _as_learnt(self, labels: Annotations) -> Annotations:
        return with_only(labels.rotated() if self.box_type is ROTATED else labels, self.learnt_fields)

    def _require_fields(self) -> None:
        require_fields(self.truth, self.learnt_fields)

    def _follow(self, facts: Facts) -> None:
        """See images as the model did in training: on its scale and, if it learnt from tiles, in such tiles."""
        self.levels, tiling = scale_in(facts), facts.get("tiling")
        if tiling and not tile_facts(self.truth.paths.tolist()):
            one_tile = self.truth.sizes.max() <= tiling["size"] and list(tiling["scales"]) == [1]
            self.tiling = None if one_tile else tiling
        self.ground = Ground.of(facts, self.pipeline)
        if self.ground and not self.tiling:
            paths = self.truth.paths.tolist()
            images = zip(paths, self.truth.sizes.tolist(), resolutions(paths), strict=True)
            self.tiling = (
                asdict(self.ground.tiling) if any(self.ground.suited(None, *each) for each in images) else None
            )

    def __len__(self) -> int:
        return len(self.truth)

    def distinct(self) -> int:
        return len(np.unique(self._files))

    def keep(self, indices: Sequence[int]) -> None:
        self.truth, self._cache = self.truth.take_images(indices), None

    def groups(self) -> np.ndarray:
        return self.truth.sizes[:, 0] >= self.truth.sizes[:, 1]

    def name(self, index: int) -> str:
        return str(self.truth.paths[index])

    def input_size(self, draw: Draw) -> Size:
        width, height = self.truth.sizes[draw.index].tolist()
        return self._pipeline_for(draw).output_size((width, height), draw)

    def sample(self, index: int) -> Sample:
        """The image as it is on disk, with its objects."""
        if self._is_large(index):
            image: Any = open_image(self.name(index), self.levels)
        elif self._cache is None:
            image = self._decode(index)
        else:
            image = self._cache.get(self._files[index], lambda _: self._decode(index))
            image = image.copy() if self._has_own_samples else image
        return self._with_objects(index, image)

    @property
    def _has_own_samples(self) -> bool:
        """A subclass's `sample` must see every image, and may write on it."""
        return type(self).sample is not DetectionDataset.sample

    def _for_pipeline(self, index: int) -> Sample:
        """Scoring decodes a large JPEG as prediction does. Training does not, so that its cache changes nothing."""
        may_shrink = self._cache is None and not self._band_count and not self._has_own_samples
        if may_shrink and (small := read_shrunk(self.name(index), self.pipeline.shrinking)):
            return self._with_objects(index, small.pixels).shrunk(small.factor)
        return self.sample(index)

    def _with_objects(self, index: int, image: np.ndarray) -> Sample:
        truth, objects, size = self.truth, self.truth.objects_of(index), (image.shape[1], image.shape[0])
        ignored = truth.crowd[objects] | truth.difficult[objects]
        fields = truth.fields.take(objects)
        return Sample(image, truth.corners[objects], truth.labels[objects], ignored, size, fields=fields)

    def _decode(self, index: int) -> np.ndarray:
        image = read_image(self.name(index), self.levels)
        if [image.shape[1], image.shape[0]] != self.truth.sizes[index].tolist():
            raise InputError(f"{self.name(index)}: its size has changed since the labels were read. Start again.")
        return image

    def batch(self, draws: Sequence[Draw], size: Size) -> Batch:
        if not draws:
            nothing = Sample.unlabelled(np.zeros((size[1], size[0], self._band_count or 3), np.uint8))
            blank = collate([replace(nothing, fields=self.truth.fields.take(slice(0)))], size, self.box_type)
            return replace(blank, sizes=torch.zeros_like(blank.sizes))
        samples = [self._pipeline_for(draw)(self._for_pipeline(draw.index), draw, self._any_sample) for draw in draws]
        batch, seeds = collate(samples, size, self.box_type), torch.tensor([draw.region_seed() for draw in draws])
        return replace(batch, targets=replace(batch.targets, seeds=seeds))

    def _pipeline_for(self, draw: Draw) -> Pipeline:
        fraction, final = self.final_stage
        return final if round(draw.progress + fraction, 9) >= 1 else self.pipeline

    def _any_sample(self, rng: np.random.Generator) -> Sample:
        return self.sample(int(rng.integers(len(self))))

    def blank_result(self) -> Detections:
        rows = torch.zeros(0, self.box_type.dim), torch.zeros(0), torch.zeros(0, dtype=torch.long)
        return Detections(*rows, self.truth.fields.take(slice(0)))


def object_sizes(truth: Annotations, pipeline: Pipeline) -> list[list[float]]:
    """Widths and heights after `pipeline`, for a sample of the objects that is the same whatever the run's seed."""
    rng, ignored = np.random.default_rng(0), truth.ignored
    sizes = [np.zeros((0, 2))]
    for position, image in enumerate(rng.permutation(np.flatnonzero(truth.counts))[:_SIZED_IMAGES].tolist()):
        objects, (width, height) = truth.objects_of(image), truth.sizes[image].tolist()
        matrix = pipeline.matrix((width, height), Draw(image, position=position, iteration=position))
        sizes.append(np.ptp(truth.corners[objects][~ignored[objects]] @ matrix[:2, :2].T, axis=1))
    rounded = np.concatenate(sizes).round(1)
    return rng.permutation(rounded[(rounded > 0).all(1)])[:_SIZED_OBJECTS].tolist()


def _repeats(truth: Annotations, below: float) -> np.ndarray:
    """[N]: how often an epoch holds each image."""
    most = np.ones(len(truth))
    np.maximum.at(most, truth.owners, np.sqrt(below / class_shares(truth)[truth.labels]))
    return most.round().astype(np.int64)


def class_shares(truth: Annotations) -> np.ndarray:
    """[C]: the share of the images that each class is in."""
    present = np.unique(truth.owners * len(truth.classes) + truth.labels) % len(truth.classes)
    return np.bincount(present, minlength=len(truth.classes)) / len(truth)


def _splits(root: str, detailed: bool = False) -> SceneSplits:
    return SceneSplits(storage.local_dataset(root), detailed)


def _digest(paths: np.ndarray) -> str:
    """Of the images' names in their order, which a move of the dataset leaves alone."""
    return hashlib.sha256(repr([*map(os.path.basename, paths.tolist())]).encode()).hexdigest()


def _metainfo(classes: Sequence[str] | None = None) -> list[str] | None:
    return None if classes is None else list(classes)


def _final_stage(first: Pipeline, fraction: float, pipeline: Sequence[Spec] | None = None) -> tuple[float, Pipeline]:
    require(0 <= fraction <= 1, "fraction is from 0 to 1")
    return fraction, first.without_mixing() if pipeline is None else Pipeline(pipeline)
