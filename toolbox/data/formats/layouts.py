"""Where splits and images lie, relative to folders of label files."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from toolbox.data.folders import listing, subfolder, walk
from toolbox.data.formats.parsing import peek, read_text
from toolbox.data.images import is_image
from toolbox.errors import InputError, first_few

logger = logging.getLogger(__name__)

LABEL_FOLDERS = ("annotations", "annotation", "labeltxt", "annfiles", "labels", "xml", "xmls")
IMAGE_FOLDERS = ("images", "jpegimages", "allimages", "image", "imgs", "img")
SPLIT_WORDS = ("train", "trainval", "val", "valid", "validation", "test")


class Selection(NamedTuple):
    """The label files of a split: all of `files`, or those that the list file `names` picks."""

    files: list[Path]
    names: Path | None = None

    def label_files(self) -> list[Path]:
        if self.names is None:
            return self.files
        by_name: dict[str, Path] = {}
        for file in self.files:
            # HRSC2016 holds each file twice, in FullDataSet and in Train or Test.
            by_name.setdefault(file.stem, file)
            by_name.setdefault(f"{file.parent.name}/{file.stem}", file)
        picked, missing = [], []
        for number, line in enumerate(read_text(self.names).splitlines(), 1):
            if entry := line.strip():
                parts = entry.replace("\\", "/").split("/")
                keys = ["/".join(parts[-2:]), parts[-1]]
                keys += [os.path.splitext(key)[0] for key in keys]
                if match := next((by_name[key] for key in keys if key in by_name), None):
                    picked.append(match)
                else:
                    missing.append(f"{entry!r} (line {number})")
        if missing:
            raise InputError(
                f"{self.names}: {len(missing)} listed image(s) have no label file: {first_few(missing, 3)}."
                " Add the files, or remove the lines."
            )
        distinct = list(dict.fromkeys(picked))
        if repeats := len(picked) - len(distinct):
            logger.warning("%s: %d line(s) repeat an image, which counts once.", self.names, repeats)
        return distinct


def find_splits(root: Path, folders: dict[Path, list[Path]]) -> tuple[dict[str, Selection], dict[str, str]]:
    """Splits by name, and their longer names, from the label files in each folder under `root`.

    The lists of the nearest `ImageSets` divide a folder. A folder without any is a split by itself.
    """
    lists_in = {home: _split_lists(home) for home in {up for each in folders for up in _homes(each, root)}}
    listed: dict[Path, list[Path]] = defaultdict(list)
    alone: dict[Path, tuple[str, ...]] = {}
    for folder, files in folders.items():
        if home := next((home for home in _homes(folder, root) if lists_in[home]), None):
            listed[home] += files
        else:
            alone[folder] = _short_name(folder.relative_to(root).parts)
    uses = Counter(alone.values())
    places = [
        (place if uses[place] == 1 else folder.relative_to(root).parts, Selection(folders[folder]))
        for folder, place in alone.items()
    ]
    for home, files in listed.items():
        prefix = home.relative_to(root).parts if home.is_relative_to(root) else ()
        places += [((*prefix, names.stem), Selection(files, names)) for names in lists_in[home]]

    # What all the splits share, such as VOCdevkit/VOC2007, says nothing.
    levels = zip(*(place[:-1] for place, _ in places), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    splits: dict[str, Selection] = {}
    aliases: dict[str, str] = {}
    for place, selection in places:
        name = "/".join(place[shared:]) or "."
        if name.lower() in SPLIT_WORDS:
            name = name.lower()
        elif len(places) == 1 and selection.names is None:
            name = "all"
        while name in splits:  # a list and a folder of one name
            name += "/"
        splits[name] = selection
        aliases |= {"/".join(place[start:]): name for start in range(shared)}
    return dict(sorted(splits.items())), aliases


def _short_name(parts: tuple[str, ...]) -> tuple[str, ...]:
    """train/labelTxt-v1.0 and annotations/train are both `train`."""
    ends = [end for end, part in enumerate(parts, 1) if part.lower() in SPLIT_WORDS]
    parts = parts[: ends[-1]] if ends else parts
    return tuple(part for part in parts if part.lower() not in (*LABEL_FOLDERS, *IMAGE_FOLDERS))


def _homes(folder: Path, root: Path) -> Iterator[Path]:
    """The folder and those above it, nearest first, that may hold its images or lists."""
    yield folder
    yield from (parent for parent in folder.parents if parent.is_relative_to(root))
    if folder == root and root.name.lower().startswith(LABEL_FOLDERS):
        yield root.parent


def _split_lists(home: Path) -> list[Path]:
    sets = subfolder(home, "ImageSets")
    if sets is None:
        return []
    folder = subfolder(sets, "Main") or sets
    lists = [folder / name for name in listing(folder)[1] if name.lower().endswith(".txt")]
    return [names for names in lists if not _is_class_list(names)]


def _is_class_list(names: Path) -> bool:
    """VOC keeps `cat_train.txt` beside `train.txt`, with 1, 0 or -1 after each name."""
    first = peek(names, 256).partition("\n")[0].split()
    return "_" in names.stem and len(first) == 2 and first[1] in ("1", "0", "-1")


def images_for(labels: Path, stems: set[str], root: Path) -> tuple[Path, dict[str, list[str]]]:
    """The folder of images that belongs to a folder of labels, and the paths in it by stem."""
    root = root if root.is_dir() else labels
    named = list(_named_image_folders(labels, root))
    nearby = []
    if labels != root or labels.name.lower().startswith(LABEL_FOLDERS):
        # Another split's images may have the same names, so its folder is never searched.
        others = set(SPLIT_WORDS) - set(re.findall("[a-z]+", labels.name.lower()))
        siblings = [name for name in listing(labels.parent)[0] if name.lower() not in others]
        nearby = [labels.parent, *(labels.parent / name for name in siblings)]
    for folder in [labels, *named, *nearby]:
        # DOTA's archives unpack to images/part1/images.
        images = _images_by_stem(folder, depth=2 if folder in named else 0)
        if not stems.isdisjoint(images):
            return folder, images
    folder = named[0] if named and not _images_by_stem(labels, depth=0) else labels
    return folder, _images_by_stem(folder, depth=0)


def _named_image_folders(labels: Path, root: Path) -> Iterator[Path]:
    for home in dict.fromkeys([*_homes(labels, root), labels.parent]):
        for images in filter(None, (subfolder(home, name) for name in IMAGE_FOLDERS)):
            # labels/train goes with images/train.
            mirror = images.joinpath(*labels.relative_to(home).parts[1:])
            if mirror != images and mirror.is_dir():
                yield mirror
            elif subfolder(images, *SPLIT_WORDS) is None:
                yield images
            elif own := subfolder(images, *labels.relative_to(home).parts):
                yield own


def _images_by_stem(folder: Path, depth: int) -> dict[str, list[str]]:
    images: dict[str, list[str]] = {}
    for place, names in walk(folder, depth):
        for name in filter(is_image, names):
            images.setdefault(os.path.splitext(name)[0], []).append(os.path.join(place, name))
    return images
