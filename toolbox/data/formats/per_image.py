"""Formats with a label file per image: finding the files, their splits and their images."""

import logging
import os
from abc import abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.folders import walk
from toolbox.data.formats.base import SEARCH_DEPTH, Format
from toolbox.data.formats.layouts import LABEL_FOLDERS, SPLIT_WORDS, Selection, find_splits, images_for
from toolbox.data.formats.outlines import repair_outlines
from toolbox.data.formats.parsing import base_name, string_array
from toolbox.data.images import is_image
from toolbox.errors import InputError, first_few

logger = logging.getLogger(__name__)

_FILES_TO_TRY = 50  # in each folder, since the first may be empty or damaged
_NOT_LABELS = ("classes", "predefined_classes", "readme", "license")


@dataclass
class ImageLabels:
    """What one label file says."""

    image_name: str = ""  # empty if the file does not say
    size: tuple[float, float] = (0, 0)  # width and height, 0 if the file does not say
    names: list[str] = field(default_factory=list)
    corners: list[list[float]] = field(default_factory=list)  # 8 numbers an object, in pixels
    difficult: list[bool] = field(default_factory=list)

    def add(self, name: str, corners: list[float], difficult: bool) -> None:
        self.names.append(name)
        self.corners.append(corners)
        self.difficult.append(difficult)


class FilePerImage(Format):
    """A subclass recognises and parses one file, and inherits every folder layout."""

    suffix: ClassVar[str]
    oriented: ClassVar[bool] = False
    image_suffix: ClassVar[str] = ".jpg"  # completes the name of an image that is not there

    @classmethod
    @abstractmethod
    def recognises(cls, file: Path) -> bool:
        """Whether a file with the right suffix looks like this format. Never raises."""

    @abstractmethod
    def parse(self, file: Path) -> ImageLabels: ...

    @classmethod
    def detect(cls, path: Path) -> Self | None:
        folders = {}
        for folder, names in walk(path, SEARCH_DEPTH) if path.is_dir() else [(path.parent, [path.name])]:
            names = [name for name in names if name.lower().endswith(cls.suffix)]
            files = [folder / name for name in names if name[: -len(cls.suffix)].lower() not in _NOT_LABELS]
            if any(cls.recognises(file) for file in files[:_FILES_TO_TRY]):
                folders[folder] = files
        if not folders:
            return None
        if not path.is_dir():
            return cls(path, {"all": Selection([path])})
        usual = {folder.parent for folder in folders if folder.name.lower() in LABEL_FOLDERS}
        kept = (*LABEL_FOLDERS, *SPLIT_WORDS)
        spare = [each for each in folders if each.parent in usual and each.name.lower() not in kept]
        if spare:
            logger.info("Not reading %s, beside the usual label folder. --data can name it.", first_few(spare))
        return cls(path, *find_splits(path, {key: files for key, files in folders.items() if key not in spare}))

    def read(self, split: str) -> Annotations:
        selection: Selection = self.splits[split]
        files = selection.label_files()
        parsed = [self.parse(file) for file in files]
        paths = self._image_paths(files, parsed, whole_folders=selection.names is None and self.path.is_dir())
        names = [name for labels in parsed for name in labels.names]
        classes = {name: label for label, name in enumerate(sorted(set(names)))}
        annotations = Annotations(
            source=self.path,
            format=self.name,
            split=split,
            classes=tuple(classes),
            category_ids=tuple(range(1, len(classes) + 1)),
            oriented=self.oriented,
            voc_metrics=True,
            paths=string_array(paths, self.path),
            image_ids=np.arange(1, len(files) + 1),
            sizes=np.array([labels.size for labels in parsed]).reshape(-1, 2).clip(0).round().astype(np.int64),
            offsets=np.cumsum([0, *(len(labels.names) for labels in parsed)]),
            corners=np.array([row for labels in parsed for row in labels.corners], float).reshape(-1, 4, 2),
            labels=np.array([classes[name] for name in names], np.int64),
            crowd=np.zeros(len(names), bool),
            difficult=np.array([each for labels in parsed for each in labels.difficult], bool),
            areas=np.full(len(names), np.nan),
        )
        return repair_outlines(annotations)

    def _image_paths(self, files: list[Path], parsed: list[ImageLabels], whole_folders: bool) -> list[str]:
        """An image has its label file's stem. The name inside the file, often stale, comes second."""
        stems: dict[Path, set[str]] = defaultdict(set)
        for file in files:
            stems[file.parent].add(file.stem)
        found = {folder: images_for(folder, stems[folder], self.path) for folder in stems}
        paths = []
        for file, labels in zip(files, parsed, strict=True):
            home, images = found[file.parent]
            stated = base_name(labels.image_name)
            stated_stem, stated_suffix = os.path.splitext(stated) if is_image(stated) else (stated, "")
            # Some tools add their suffix to the image's whole name: a.jpg.xml.
            stem = os.path.splitext(file.stem)[0] if is_image(file.stem) else file.stem
            matches = images.get(file.stem) or images.get(stem, [])
            if not matches and stated_stem in images and not file.with_stem(stated_stem).exists():
                matches = images[stated_stem]
            if len(matches) > 1:
                matches = [path for path in matches if base_name(path) in (stated, file.stem)] or matches
            if len(matches) > 1:
                raise InputError(f"{file} could label any of {first_few(matches)}. Keep one of them.")
            paths.append(matches[0] if matches else str(home / (stem + (stated_suffix or self.image_suffix))))
        if whole_folders:
            present = {path for _, images in found.values() for same in images.values() for path in same}
            if unlabelled := sorted(present - set(paths)):
                logger.warning(
                    "%s: %d image(s) have no label file and are left out: %s."
                    " A label file without objects makes an image count as background.",
                    *(self.path, len(unlabelled), first_few(map(base_name, unlabelled))),
                )
        return paths
