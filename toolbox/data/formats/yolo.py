"""YOLO's text labels: a class number and then a box, four corners or a polygon, in fractions of the image's size."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats.class_lists import Names
from toolbox.data.formats.comparing import plain
from toolbox.data.formats.dota import Dota
from toolbox.data.formats.duplicates import Entry
from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.layouts import LABEL_FOLDERS, split_words
from toolbox.data.formats.names import image_stem, refuse_mismatch
from toolbox.data.formats.outlines import centred_corners
from toolbox.data.formats.pairing import warn_of_unlabelled
from toolbox.data.formats.parsing import base_name, fields_of, number, object_lines, peek
from toolbox.data.formats.per_image import FILES_TO_TRY, FilePerImage, Pair
from toolbox.data.formats.pixel_lines import Kitti, VisDrone
from toolbox.data.formats.yolo_layouts import find_sources, pairs_in
from toolbox.data.formats.yolo_settings import (
    CLASS_NUMBER,
    Settings,
    class_name,
    class_numbers,
    is_settings,
    names_in,
    names_near,
    read_settings,
    settings_in,
    settings_near,
)
from toolbox.data.headers import read_headers
from toolbox.data.io.folders import listing, walk
from toolbox.data.io.images import Header, is_image
from toolbox.data.limits import MAX_CLASSES
from toolbox.data.spelling import folded
from toolbox.errors import InputError, first_few
from toolbox.registry import FORMATS
from toolbox.structures import Fields, Keypoints

logger = logging.getLogger(__name__)

_LOWEST, _HIGHEST = -1, 2  # a rotated box may reach well past the image's edge
_FORM = "A line is 'class x y width height', or a class and the x and y of three or more corners."


@FORMATS.register_module(name="yolo")
class Yolo(FilePerImage):
    """YOLO boxes, oriented boxes, polygons and poses, in the layouts of Ultralytics, Darknet and labelling tools."""

    name = "yolo"
    suffix = ".txt"
    lists_classes = in_fractions = True
    voc_metrics = False

    settings: Settings | None = None
    _by_settings = False  # whether `splits` holds what the settings name, rather than selections of label files

    @classmethod
    def recognises(cls, file: Path) -> bool:
        return bool(_first_object(file))

    @classmethod
    def detect(cls, path: Path) -> Self | None:
        found = super().detect(path)
        files = [path] if is_settings(path) else _settings_below(path)
        if not files:
            return found
        try:
            settings = read_settings(files[0])
            sources, lost = find_sources(settings)
            dataset = cls(path, sources)
            dataset.settings, dataset._by_settings = settings, True
            # Roboflow gives DOTA text such settings too. Anything else is a fault that reading will name.
            first = dataset.label_files[:FILES_TO_TRY]
            others = (other.recognises(file) for other in (Dota, Kitti, VisDrone) for file in first)
            labelled = any(map(cls.recognises, first)) or (bool(first) and not any(others))
        except InputError:
            if found or path == files[0]:
                raise
            return None  # the file may belong to some other tool
        if len(files) > 1 and (labelled or found):
            _refuse_other_settings(settings, files[1:])
            logger.info("Reading %s and not %s. --data can name the file.", files[0], first_few(files[1:]))
        if labelled:
            if lost:
                logger.warning("%s names what is not there, so that is left out: %s.", files[0], first_few(lost))
            unnamed = set(found.label_files if found else ()) - set(dataset.label_files)
            if unread := sorted(filter(cls.recognises, unnamed)):
                logger.warning(
                    "%s: none of its splits holds %d label file(s): %s.", files[0], len(unread), first_few(unread, 2)
                )
            dataset.spare = sorted(
                {*(found.spare if found else ()), *(file.parent for file in unread)}
                - {file.parent for file in dataset.label_files}
            )
            return dataset
        found = found or (super().detect(path.parent) if path == files[0] else None)
        if found:
            found.settings = settings
            vars(found).pop("_folders", None)  # which were looked at without these
            if settings.splits:
                logger.warning("%s: its paths lead to no labels, so the folders beside it are read.", files[0])
        return found

    @property
    def richness(self) -> int:  # type: ignore[override]
        """Angles are worth more than anything that the formats of upright boxes hold."""
        lines = list(islice(filter(None, map(_first_object, self.label_files)), FILES_TO_TRY))
        return 18 if all(len(fields) == 9 for fields in lines) else 8

    @cached_property
    def label_files(self) -> list[Path]:
        if not self._by_settings:
            return super().label_files
        return list(dict.fromkeys(file for pairs in self._pairs.values() for file, _ in pairs if os.path.exists(file)))

    @cached_property
    def _pairs(self) -> dict[str, list[Pair]]:
        assert self.settings is not None
        home = self.settings.file.parent
        return {name: [pair for each in self.splits[name] for pair in pairs_in(each, home)] for name in self.splits}

    @cached_property
    def _folders(self) -> dict[Path, tuple[Names | None, Settings | None]]:
        """The class names of each, which need not agree, and its settings."""
        root, known = self.path if self.path.is_dir() else self.path.parent, {}
        for folder in dict.fromkeys(file.parent for file in self.label_files):
            settings = self.settings or settings_near(folder, root)
            names = (self.settings and self.settings.names) or names_near(folder, root)
            if names:
                names = names.settled(settings.class_count if settings else None, lambda: self._highest_class)
                _check_names(names, settings, folder)
            known[folder] = names, settings
        return known

    def _every_line(self) -> Iterator[list[str]]:
        """The fields of each, for what one file cannot settle."""
        for file in self.label_files:
            with suppress(InputError):  # which reading it will raise
                yield from filter(None, (fields_of(line) for _, line in object_lines(file)))

    @cached_property
    def _highest_class(self) -> int:
        numbers = {fields[0] for fields in self._every_line()}
        return int(max((min(float(each), MAX_CLASSES) for each in numbers if CLASS_NUMBER.fullmatch(each)), default=-1))

    @cached_property
    def _has_polygons(self) -> bool:
        return any(len(fields) > 7 for fields in self._every_line())

    def parse(self, file: Path) -> ImageLabels:
        """In fractions of the image's size."""
        labels = ImageLabels()
        if not os.path.lexists(file):
            labels.changes["image(s) have no label file and count as background"] += 1
            return labels
        names, settings = self._folders[file.parent]
        keypoints, skeleton = (settings.keypoints, settings.skeleton) if settings else (None, None)
        for place, line in object_lines(file):
            first, *fields = fields_of(line) or [line]
            name = class_name(first, names, place)
            values = [number(field, place) for field in fields]
            if keypoints and len(values) not in (4, 4 + keypoints):
                raise InputError(
                    f"{place}: has {len(values)} number(s) after the class, but kpt_shape asks for a box and"
                    f" {keypoints} more. Correct the line, or kpt_shape."
                )
            points = None
            if len(values) > 4 and (keypoints is not None or _has_keypoints(values)):
                values, points = values[:4], _points(values, len(skeleton.names) if skeleton else 0, place)
            if len(values) == 5:
                raise InputError(f"{place}: the sixth number could be a score, a track or an angle. {_FORM}")
            # A track of 1 could be the corner of a triangle on the image's edge, where there are polygons.
            if _is_tracked(values) and (max(values[4:]) > 1 or not self._has_polygons):
                raise InputError(
                    f"{place}: the last two numbers look like a score and a track, as a tracker writes them."
                    f" Remove them to use its boxes as labels. {_FORM}"
                )
            if len(values) < 4 or len(values) % 2:
                raise InputError(f"{place}: {line!r:.80} has {len(values)} number(s) after the class. {_FORM}")
            if outside := [value for value in values if not _LOWEST <= value <= _HIGHEST]:
                raise InputError(
                    f"{place}: {outside[0]:g} is not a fraction from 0 to 1."
                    " Divide pixels by the image's width and height."
                )
            if len(values) == 4:
                labels.add(name, centred_corners(*values), False, None if points is None else {"keypoints": points})
            else:
                labels.add_polygon(name, values, False)
        return labels

    def read(self, split: str) -> Annotations:
        pairs = self._listed(split) if self._by_settings else self._found(split)
        self._check_background(pairs)
        entries = self._entries(pairs)
        self._check_class_folders(entries)
        return self._assemble(split, entries, None if self._by_settings else self._selection(split).names)

    def read_files(self, files: list[Path]) -> Annotations:
        if not self._by_settings:
            return super().read_files(files)
        pairs = [(file, self._images[file]) for file in files if self._images[file] or self.recognises(file)]
        return self._assemble("all", self._entries(pairs))

    @cached_property
    def _images(self) -> dict[Path, str | None]:
        return dict(pair for pairs in self._pairs.values() for pair in pairs)

    def _assemble(self, split: str, entries: list[Entry], listed_in: Path | None = None) -> Annotations:
        labels = super()._assemble(split, entries, listed_in)
        stated = {settings.skeleton for _, settings in self._folders.values() if settings}
        if "keypoints" in labels.fields and len(stated) == 1:
            labels.fields["keypoints"] = Keypoints(labels.fields["keypoints"].values, stated.pop())
        return _in_pixels(labels)

    def _numbered(self, used: set[str]) -> dict[str, int]:
        lists = {names.file: names for names, _ in self._folders.values() if names}
        return class_numbers(lists.values(), used, self.path)

    def _check_class_folders(self, entries: list[Entry]) -> None:
        """Where each class was labelled by itself, every folder may call its own class 0."""
        used: dict[Path, set[str]] = defaultdict(set)
        for entry in entries:
            used[entry.file.parent].update(entry.labels.names)
        for folder, held in used.items():
            if len(held) == 1 and (names := self._folders[folder][0]) and held == {names.by_number.get(0)}:
                called = folder.parent.name if folder.name.lower() in LABEL_FOLDERS else folder.name
                for index, name in names.by_number.items():
                    if name not in held and plain(name) == plain(called) and not split_words(name) and len(used) > 1:
                        raise InputError(
                            f"{folder}: it is called after class {index} of {names.file}, but all its objects are of"
                            f" class 0, {min(held)!r}. Correct their numbers, or add a classes.txt of its own."
                        )

    def _check_background(self, pairs: list[Pair]) -> None:
        bare = {image: file.parent for file, image in pairs if image and not os.path.lexists(file)}
        if not (unlabelled := list(filter(os.path.exists, bare))):
            return
        every = [pair for split in self._pairs.values() for pair in split] if self._by_settings else pairs
        folders = set(bare.values())
        homes = {os.path.dirname(image) for file, image in every if image and file.parent in folders}
        stems = {folded(image_stem(name)) for home in homes for name in listing(Path(home))[1] if is_image(name)}
        files = [file for folder in sorted(folders) for file in self._among(folder, listing(folder)[1])]
        orphans = [file for file in files if folded(image_stem(file.stem)) not in stems and self.recognises(file)]
        refuse_mismatch(unlabelled, orphans, sum(image is not None and os.path.exists(image) for _, image in pairs))

    def _listed(self, split: str) -> list[Pair]:
        logger.info("%s: split %r is %s.", self.path, split, first_few(self.splits[split]))
        pairs = list(dict.fromkeys(self._pairs[split]))
        if repeats := len(self._pairs[split]) - len(pairs):
            logger.warning("%s, split %r: %d line(s) repeat an image, which counts once.", self.path, split, repeats)
        uses = Counter(file for file, image in pairs if image)
        for file in (file for file, times in uses.items() if times > 1 and file.exists()):
            images = first_few(image for other, image in pairs if other == file)
            raise InputError(f"{file} could label any of {images}. Keep one of them.")
        alone = [file for file, image in pairs if not image and os.path.exists(file)]
        strays = set(alone) - set(self._without_strays([f for f in alone if self._among(f.parent, [f.name])]))
        return [pair for pair in pairs if pair[0] not in strays]

    def _found(self, split: str) -> list[Pair]:
        selection = self._selection(split)
        images = {
            stem for folder in {file.parent for file in selection.files} for stem in self._finder.images(folder)[1]
        }
        files = self._without_strays(selection.label_files(images))
        paths = [self._finder.image_of(file, "", self.image_suffix) for file in files]
        pairs: list[Pair] = list(zip(files, paths, strict=True))
        if selection.names is None and self.path.is_dir():
            own, shared = self._finder.unlabelled(files, paths)
            warn_of_unlabelled(self.path, shared)  # no split can claim these
            pairs += [(files[0].with_name(f"{base_name(image)}.txt"), image) for image in own]
        return pairs


def _settings_below(path: Path) -> list[Path]:
    """Those in `path`, or else in the one folder below it that has any."""
    if not path.is_dir():
        return []
    if files := settings_in(path):
        return files
    suffixes = (".yaml", ".yml", ".data")
    folders = [folder for folder, names in walk(path, 2) if any(name.lower().endswith(suffixes) for name in names)]
    found = list(filter(None, map(settings_in, folders)))
    return found[0] if len(found) == 1 else []


def _refuse_other_settings(settings: Settings, files: list[Path]) -> None:
    """One that is called as usual stands for the dataset. Others must agree."""
    for other in map(read_settings, () if settings.file.stem.lower() in ("data", "dataset") else files):
        names = [each.names.by_number for each in (settings, other) if each.names]
        if names[:1] != names[-1:] or find_sources(other)[0] not in ({}, find_sources(settings)[0]):
            raise InputError(f"{settings.file} and {other.file} name other classes or splits. Give --data one of them.")


def _check_names(names: Names, settings: Settings | None, folder: Path) -> None:
    listed = list(names.by_number.values())
    if settings and settings.class_count not in (None, len(listed)):
        raise InputError(
            f"{settings.file}: says that there are {settings.class_count} classes, but {names.file.name} names"
            f" {len(listed)}: {first_few(listed)}. Correct the one that is wrong."
        )
    if is_settings(names.file) and (own := names_in(folder) or names_in(names.file.parent)):
        others = [name for name in own.by_number.values() if name in listed]
        if others != [name for name in listed if name in others]:
            raise InputError(
                f"{names.file} and {own.file} list the classes in different orders. Remove or correct the wrong one."
            )


def _first_object(file: Path) -> list[str]:
    """The fields of the first of a file's opening lines that looks like an object, if any does."""
    for line in peek(file).splitlines()[:5]:
        fields = fields_of(line)
        try:
            values = [float(field) for field in fields[1:9]]
        except ValueError:
            continue
        fractions = all(_LOWEST <= value <= _HIGHEST for value in values)
        # Pixels are a common slip, which gets its own message later.
        if (
            len(values) >= 4
            and CLASS_NUMBER.fullmatch(fields[0])
            and (fractions or len(values) == 4 or _is_tracked(values))
        ):
            return fields
    return []


def _is_tracked(values: list[float]) -> bool:
    """A box, and then a score and a track's number in either order."""
    if len(values) != 6:
        return False
    x, y, width, height = values[:4]
    score, track = sorted(values[4:])
    inside = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) < (0.51 if track == 1 else 1)
    return inside and min(width, height, score) > 0 and score <= 1 <= track and track.is_integer()


def _has_keypoints(values: list[float]) -> bool:
    """A box and then x, y and a visibility of 0, 1 or 2 for each point. No polygon has a coordinate of 2."""
    flags = set(values[6::3])
    return len(values) % 3 == 1 and flags <= {0, 1, 2} and (2 in flags or len(values) % 2 == 1)


def _points(values: list[float], count: int, place: str) -> np.ndarray:
    """[K, 3] from what follows the box. A point without a flag is labelled unless it is at 0, 0 or before."""
    numbers = np.array(values[4:])
    width = len(numbers) // count if count else 3 if _has_keypoints(values) else 2
    if len(numbers) % width or np.abs(numbers).max() > _HIGHEST + 1:
        raise InputError(
            f"{place}: a keypoint is x and y in fractions, and may have a flag. See to it, and to kpt_shape."
        )
    points = numbers.reshape(-1, width)
    return points if width == 3 else np.column_stack([points, 2 * ((points >= 0).all(1) & points.any(1))])


def _in_pixels(annotations: Annotations) -> Annotations:
    """The fractions are of the upright image, as labelling tools show it. Those of a missing one stay fractions."""
    headers = read_headers(annotations.paths.tolist())
    sizes = np.array([each.size if isinstance(each, Header) else (0, 0) for each in headers], np.int64).reshape(-1, 2)
    corners = annotations.corners * sizes.clip(1)[annotations.owners, None]
    fields = [
        annotations.fields.take(annotations.objects_of(image)).transformed(np.diag([*size.clip(1), 1]), size.tolist())
        for image, size in enumerate(sizes if annotations.fields else ())
    ]
    # The labels cannot confirm an EXIF rotation, and an unknown size gets that said later.
    sizes[[isinstance(each, Header) and each.orientation != 1 for each in headers]] = 0
    return replace(annotations, corners=corners, sizes=sizes, fields=Fields.cat(fields or [Fields()]))
