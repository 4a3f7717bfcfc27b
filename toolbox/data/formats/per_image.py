"""Formats with a label file per image: finding the files, their splits and their images."""

import logging
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import ClassVar, Self

from toolbox.data.annotations import Annotations
from toolbox.data.folders import walk
from toolbox.data.formats.base import SEARCH_DEPTH, Format
from toolbox.data.formats.image_labels import ImageLabels, assemble
from toolbox.data.formats.layouts import LABEL_FOLDERS, SPLIT_WORDS, Selection, find_splits
from toolbox.data.formats.pairing import ImageFinder, warn_of_unlabelled
from toolbox.data.formats.parsing import peek
from toolbox.errors import first_few

logger = logging.getLogger(__name__)

FILES_TO_TRY = 50  # in each folder, since the first may be damaged
_NOT_LABELS = ("classes", "_classes", "predefined_classes", "readme", "readme.roboflow", "readme.dataset", "license")


class FilePerImage(Format):
    """A subclass recognises and parses one file, and inherits every folder layout."""

    suffix: ClassVar[str]
    oriented: ClassVar[bool] = False
    voc_metrics: ClassVar[bool] = True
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
            files = cls._among(folder, names)
            # Thousands of images without objects may come first.
            filled = islice((file for file in files if peek(file, 16)), FILES_TO_TRY)
            if any(map(cls.recognises, files[:1])) or any(map(cls.recognises, filled)):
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

    @classmethod
    def _among(cls, folder: Path, names: Iterable[str]) -> list[Path]:
        names = [name for name in names if name.lower().endswith(cls.suffix)]
        return [folder / name for name in names if name[: -len(cls.suffix)].lower() not in _NOT_LABELS]

    @cached_property
    def label_files(self) -> list[Path]:
        """Those of all the splits."""
        return list(dict.fromkeys(file for selection in self.splits.values() for file in selection.files))

    @cached_property
    def _finder(self) -> ImageFinder:
        return ImageFinder(self.path, self.label_files)

    def count_images(self) -> int:
        return len(self.label_files)

    def read(self, split: str) -> Annotations:
        selection: Selection = self.splits[split]
        files = self._without_strays(selection.label_files())
        parsed = [self.parse(file) for file in files]
        paths = [self._image_of(file, labels) for file, labels in zip(files, parsed, strict=True)]
        if selection.names is None and self.path.is_dir():
            own, shared = self._finder.unlabelled(files, paths)
            warn_of_unlabelled(self.path, own + shared)
        return assemble(self, split, paths, parsed, oriented=self.oriented, voc_metrics=self.voc_metrics)

    def _image_of(self, file: Path, labels: ImageLabels) -> str:
        return self._finder.image_of(file, labels.image_name, self.image_suffix)

    def _without_strays(self, files: list[Path]) -> list[Path]:
        """Notes and settings may share the labels' folder and suffix. A damaged label file still has its image."""
        if not self.path.is_dir():
            return files
        strays = {file for file in files if self._finder.is_stray(file) and peek(file) and not self.recognises(file)}
        if strays:
            logger.warning(
                "%s: %d file(s) are not %s labels and have no image, so they are not read: %s.",
                *(self.path, len(strays), self.name, first_few(sorted(file.name for file in strays))),
            )
        return [file for file in files if file not in strays]
