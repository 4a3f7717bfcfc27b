"""Several label files of one split for one image: copies, a file for each class, or rival versions."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from toolbox.data.formats.comparing import Comparison, Objects, plain
from toolbox.data.formats.image_labels import ImageLabels
from toolbox.data.formats.names import image_stem
from toolbox.data.formats.parsing import peek
from toolbox.data.spelling import folded
from toolbox.errors import InputError


class Entry(NamedTuple):
    file: Path
    image: str
    labels: ImageLabels


def each_image_once(entries: Sequence[Entry], listed_in: Path | None, fractions: bool, by_id: bool) -> list[Entry]:
    """`by_id` says that images of one name are one image, wherever they lie."""
    namesakes: dict[str, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        namesakes[folded(image_stem(os.path.basename(entry.image)))].append(index)
    if len(namesakes) == len(entries):
        return list(entries)
    own_class, kept = _class_folders(entries), dict(enumerate(entries))
    bare_list = listed_in is not None and not {"/", "\\"} & set(peek(listed_in))
    for first, *rest in namesakes.values():
        for index in (index for index in rest if os.path.lexists(entries[index].file)):
            entry = entries[index]
            at = next(
                (at for at in (first, *rest) if at < index and at in kept and kept[at].image == entry.image), first
            )
            other = kept[at]
            if not os.path.lexists(other.file):
                continue
            present = [os.path.isfile(each.image) for each in (other, entry)]
            same = by_id or other.image == entry.image
            apart = own_class.get(other.file.parent, "") not in ("", own_class.get(entry.file.parent, ""))
            if apart and entry.file.parent in own_class and (same or not bare_list):
                if same:
                    _add(other.labels, kept.pop(index).labels)
            elif same or (filecmp.cmp(other.image, entry.image, shallow=False) if all(present) else bare_list):
                _refuse_difference(other, entry, fractions)
                if same or bare_list:
                    richer = (present[1], entry.labels.oriented) > (present[0], other.labels.oriented)
                    kept[at] = entry if richer else other
                    del kept[index]
            elif bare_list and other.file.stem == entry.file.stem:
                raise InputError(
                    f"{listed_in}: {entry.file.stem!r} could mean {other.image} or {entry.image}."
                    f" List it with its folder, as in {entry.file.parent.name}/{entry.file.stem}."
                )
    return list(kept.values())


def _class_folders(entries: Sequence[Entry]) -> dict[Path, str]:
    """Those that hold one class, and are called after it unless it has only a number."""
    classes: dict[Path, set[str]] = defaultdict(set)
    for entry in entries:
        classes[entry.file.parent].update(entry.labels.names)
    single = {folder: plain(min(names)) for folder, names in classes.items() if len(names) == 1}
    return {
        folder: name
        for folder, name in single.items()
        if name.isdecimal() or any(name in plain(part) for part in folder.parts[-2:])
    }


def _add(labels: ImageLabels, more: ImageLabels) -> None:
    start = len(labels.names)
    labels.crowds |= {start + index for index in more.crowds}
    labels._quadrilaterals |= {start + index for index in more._quadrilaterals}
    labels._polygons |= {start + index: points for index, points in more._polygons.items()}
    labels._fields |= {start + index: own for index, own in more._fields.items()}
    labels._regions |= {start + index: own for index, own in more._regions.items()}
    labels.oriented |= more.oriented
    labels.changes += more.changes
    for each in zip(more.names, more.corners, more.difficult, strict=True):
        labels.add(*each)


def _refuse_difference(first: Entry, second: Entry, fractions: bool) -> None:
    if difference := Comparison().difference(*(Objects.of_file(each.labels, fractions) for each in (first, second))):
        folders = first.file.parent, second.file.parent
        choice = 'Choose one with --data "{}" or --data "{}".'.format(*folders)
        raise InputError(
            f"{first.file} and {second.file} are two sets of labels that differ: {difference}."
            f" {choice if folders[0] != folders[1] else 'Keep one of them.'}"
        )
