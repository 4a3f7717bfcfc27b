"""Copies a dataset into another format."""

import json
import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.checks.boxes import boxes_in_fractions
from toolbox.data.checks.findings import held_warnings
from toolbox.data.formats import Format, open_dataset
from toolbox.data.formats.parsing import file_errors, string_array
from toolbox.data.headers import reconcile
from toolbox.data.io.images import fit_levels, is_image
from toolbox.data.spelling import folded
from toolbox.data.splits.boxes import BoxSplits, all_classes
from toolbox.data.splits.marks import content_marks
from toolbox.data.splits.origins import cuts, tile_facts
from toolbox.data.splits.rules import HELD_OUT
from toolbox.data.writers.destination import check_destination, filling
from toolbox.data.writers.fitting import fit_labels
from toolbox.data.writers.pictures import Copy, plan_copy, redraw
from toolbox.data.writers.targets import UNWRITABLE, Coco, Dota, Target, Voc, roles
from toolbox.data.writers.tools import Cvat, LabelMe, LabelStudio
from toolbox.data.writers.yolo import Yolo, YoloObb, YoloPose, YoloSeg
from toolbox.errors import InputError, first_few
from toolbox.logs import with_progress
from toolbox.structures import Fields

logger = logging.getLogger(__name__)

_KINDS = (Coco, Voc, Yolo, YoloObb, YoloSeg, YoloPose, Dota, Cvat, LabelMe, LabelStudio)
TARGETS: dict[str, Target] = {kind.name: kind() for kind in _KINDS}
# Readers take such label files for something else.
_RESERVED_STEMS = ("classes", "_classes", "predefined_classes", "labels", "readme", "license")
_RESERVED_SPLITS = ("names", "nc", "path", "classes", "kpt_shape", "images", "labels", "annotations", "tiles")
_LONGEST_STEM = 200  # bytes


def convert_dataset(path: str | os.PathLike[str], out: str | os.PathLike[str], to: str) -> dict[str, Annotations]:
    """Write every split with its images under `out` in the format `to`. Returns the labels by their new splits."""
    return write_dataset(path, out, TARGETS[to], lambda splits: splits)


def write_dataset(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    target: Target,
    relabel: Callable[[dict[str, Annotations]], dict[str, Annotations]],
) -> dict[str, Annotations]:
    dataset, out = open_dataset(path, detailed=True), Path(out).expanduser()
    check_destination(dataset.path, out)
    splits = _with_the_same_fields(relabel(_with_one_class_list(dataset, _read(dataset, target), target)), target)
    if target.needs and target.needs not in next(iter(splits.values())).fields:
        raise InputError(f"{dataset.path}: no object has the {target.needs} that {target.name} is for. Use --to yolo.")
    held_out = _held_out(path, splits) if target.needs_validation else set()
    with filling(out) as root:
        return write_splits(root, splits, target, held_out)


def write_splits(
    root: Path, splits: Mapping[str, Annotations], target: Target, held_out: set[str]
) -> dict[str, Annotations]:
    """With their images, into an empty folder. Returns the labels with their new paths."""
    images = _Images(root, target)
    placed = {name: images.place(fit_labels(labels, target), name) for name, labels in splits.items()}
    target.write(root, placed, {str(new) for new, old in images.sources.items() if old in held_out})
    images.copy()
    _carry_tiles(root, placed, images.sources)
    return placed


def _with_the_same_fields(splits: dict[str, Annotations], target: Target) -> dict[str, Annotations]:
    """And in the same form, though a split may lack a keypoint."""
    names = {name for labels in splits.values() for name in labels.fields}
    if (target.needs == "mask" or isinstance(target, Coco)) and any(labels.oriented for labels in splits.values()):
        names.add("mask")  # which is how they hold four corners
    splits = {name: labels.with_masks() if "mask" in names else labels for name, labels in splits.items()}
    whole = Fields.cat([labels.fields.filled(sorted(names), len(labels.labels)) for labels in splits.values()])
    ends = np.cumsum([len(labels.labels) for labels in splits.values()]).tolist()
    return {
        name: replace(labels, fields=whole.take(slice(end - len(labels.labels), end)))
        for (name, labels), end in zip(splits.items(), ends, strict=True)
    }


def _carry_tiles(root: Path, splits: Mapping[str, Annotations], sources: Mapping[Path, str]) -> None:
    """Writes the tiles.json of a tiled dataset again, with the tiles' new paths."""
    if not (found := cuts(list(sources.values()))):
        return
    old = sorted({cut.source for cut in found.values() if os.path.isabs(cut.source)})  # as version 0.1.0 named them
    scenes = {s: {"source": os.path.basename(s), "mark": m} for s, m in zip(old, content_marks(old), strict=True)}
    rows = {
        name: [
            cut.row | scenes.get(cut.source, {}) | {"tile": path.relative_to(root).as_posix()}
            for path in map(Path, labels.paths.tolist())
            if (cut := found.get(sources[path]))
        ]
        for name, labels in splits.items()
    }
    facts = tile_facts(list(found)) or next(iter(found.values())).facts
    record = {"format_version": 1, "levels": None, **facts, "splits": rows}
    (root / "tiles.json").write_text(json.dumps(record), "utf-8")


class _Names:
    """Hands out names that differ, by adding -2, -3 and so on. `same` maps a name to what must differ."""

    def __init__(self, reserved: Iterable[str] = (), same: Callable[[str], str] = folded) -> None:
        self.same, self.uses = same, Counter(reserved)

    def take(self, wanted: str) -> str:
        name = wanted
        while self.uses[self.same(name)]:
            self.uses[self.same(wanted)] += 1
            name = f"{wanted}-{self.uses[self.same(wanted)]}"
        self.uses[self.same(name)] = 1
        return name


def file_name(text: str) -> str:
    """Not hidden, not a path, and able to stand on a line of a list."""
    text = UNWRITABLE.sub("_", text).replace("\\", "_").replace("/", "_")
    text = text.encode()[:_LONGEST_STEM].decode(errors="ignore").strip()
    return f"_{text}" if text[:1] in ("", ".") else text


def _report_renamed(what: str, names: Mapping[str, str], why: str) -> None:
    if changed := [f"{old!r} -> {new!r}" for old, new in names.items() if old != new]:
        logger.warning("%d %s are renamed, %s: %s.", len(changed), what, why, first_few(changed))


def _read(dataset: Format, target: Target) -> dict[str, Annotations]:
    splits, names, renamed = {}, _Names(_RESERVED_SPLITS + ("all",) * (len(dataset.splits) > 1)), {}
    for split in dataset.splits:
        labels = reconcile((dataset.read if target.needs else dataset.read_what_is_sound)(split), need_images=False)
        if not len(labels):
            logger.warning("%s: split %r has no images and is left out.", dataset.path, split)
            continue
        needs_sizes = target.needs_sizes or boxes_in_fractions(labels).any()
        if needs_sizes and (unsized := labels.paths[(labels.sizes <= 0).any(1) & (labels.counts > 0)].tolist()):
            raise InputError(
                f"{dataset.path}: YOLO gives boxes as fractions of the image, and {len(unsized)} image(s) are"
                f" missing or unreadable and have no labelled size: {first_few(unsized, 3)}. Restore them."
            )
        renamed[split] = names.take(file_name(split))
        splits[renamed[split]] = labels
    if not splits:
        raise InputError(f"{dataset.path} has no images to convert.")
    _report_renamed("split(s)", renamed, "to serve as file names")
    return splits


def _held_out(path: str | os.PathLike[str], splits: Mapping[str, Annotations]) -> set[str]:
    """The images that our own training would validate on, if no split is for that."""
    train, val = roles(splits)
    if val is not None:
        return set()
    with held_warnings():  # those of reading, which were given once
        _, labels = BoxSplits(path).for_training("+".join(splits[name].split for name in train), HELD_OUT)
    return set(labels.paths.tolist())


def _with_one_class_list(dataset: Format, splits: dict[str, Annotations], target: Target) -> dict[str, Annotations]:
    classes = all_classes(dataset, list(splits.values()))
    splits = {name: labels.with_classes(classes) for name, labels in splits.items()}
    ids = next(iter(splits.values())).category_ids if dataset.lists_classes else tuple(range(1, len(classes) + 1))
    # A name that the target can hold is never the one to give way.
    names = _Names((name for name in classes if target.class_name(name) == name), same=str)
    renamed = {name: name if (new := target.class_name(name)) == name else names.take(new) for name in classes}
    _report_renamed("class(es)", renamed, f"since {target.name} cannot hold their spacing or control characters")
    used = {label for labels in splits.values() for label in np.unique(labels.labels).tolist()}
    if "classes" not in target.holds and (unused := [name for at, name in enumerate(classes) if at not in used]):
        logger.warning(
            "%s has no list of classes, so %d without objects are lost: %s.",
            target.name,
            len(unused),
            first_few(unused),
        )
    return {name: replace(each, classes=tuple(renamed.values()), category_ids=ids) for name, each in splits.items()}


class _Images:
    """Chooses where each image goes, and then brings it there."""

    def __init__(self, root: Path, target: Target) -> None:
        self.root, self.target = root, target
        self.stems: dict[Path, _Names] = {}
        self.places: dict[tuple[object, ...], Path] = {}
        self.sources: dict[Path, str] = {}
        self.redrawn: dict[str, Copy] = {}
        self.renamed: dict[str, str] = {}

    def place(self, labels: Annotations, split: str) -> Annotations:
        """The labels with their new paths. Splits in one folder share an image if they label it alike."""
        folder, paths = self.root / self.target.image_folder(split), []
        seen: Counter[str] = Counter()
        for image, source in enumerate(labels.paths.tolist()):
            own, seen[source] = labels.objects_of(image), seen[source] + 1
            objects = hash(tuple(column[own].tobytes() for column in (labels.corners, labels.labels, labels.difficult)))
            key = folder, source, seen[source], objects
            if key not in self.places:
                self.places[key] = self._new_path(folder, source)
            paths.append(str(self.places[key]))
        return replace(labels, paths=string_array(paths, labels.source))

    def _new_path(self, folder: Path, source: str) -> Path:
        name = os.path.basename(source)
        stem, copy = os.path.splitext(name)[0] if is_image(name) else name, plan_copy(source, self.target.needs_opencv)
        if copy.redrawn:
            self.redrawn[source] = copy
        if folder not in self.stems:
            self.stems[folder] = _Names(_RESERVED_STEMS)
        path = folder / (
            self.stems[folder].take(self.target.image_stem(file_name(stem))) + self.target.image_suffix(copy.suffix)
        )
        if path.stem != stem:
            self.renamed[source] = path.name
        self.sources[path] = source
        return path

    def copy(self) -> None:
        missing: dict[str, None] = {}
        levels = fit_levels(self.sources.values()) if any(each.decoded for each in self.redrawn.values()) else None
        for path, source in with_progress(self.sources.items(), "Copying"):
            path.parent.mkdir(parents=True, exist_ok=True)
            if source in self.redrawn:
                redraw(source, path, self.redrawn[source], levels)
            elif os.path.isfile(source):
                with file_errors(Path(source)):
                    original = open(source, "rb")  # noqa: SIM115  a failure to write is not this file's fault
                with original, path.open("wb") as copy:
                    shutil.copyfileobj(original, copy)
            else:
                missing[source] = None
        _report_renamed("image(s)", self.renamed, "so that other tools find each with its labels")
        for sources, finding in (
            (self.redrawn, "have an EXIF rotation or a type that few tools read, and were saved again"),
            (missing, "are missing, so only their labels were converted"),
        ):
            if sources:
                logger.warning("%d image(s) %s: %s.", len(sources), finding, first_few(sources, 3))
