"""The images of all splits: those that are missing or damaged, and those that leak from one split to another."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from toolbox.data.checks.findings import Findings
from toolbox.data.checks.images import Decoded, Reader, decode_all
from toolbox.errors import first_few

EXAMPLES = 20
_ROLES = ("train", "val", "test")


def check_images(
    findings: Findings, splits: Mapping[str, Sequence[str]], read: Reader | None = None
) -> dict[str, Decoded]:
    """Decode each image once, and return the sound ones."""
    sound = {}
    every = list(dict.fromkeys(path for paths in splits.values() for path in paths))
    for path, result in decode_all(every, read).items():
        findings.folders.add(os.path.dirname(path))
        if isinstance(result, Decoded):
            sound[path] = result
        elif read is not None or os.path.exists(path):
            findings.add("error", "corrupt_image", path, result.removeprefix(f"{path}: "))
        else:
            findings.add("error", "missing_image", path, "no such image. Restore it, or remove it from the labels.")
    for name, paths in splits.items():
        if not paths:
            findings.add("warning", "empty_split", findings.path, f"split {name!r} has no images.")
    sizes = np.array([image.header.size for image in sound.values()]).reshape(-1, 2)
    findings.measure("image_width", sizes[:, 0])
    findings.measure("image_height", sizes[:, 1])
    _check_leaks(findings, splits, sound)
    return sound


def _check_leaks(findings: Findings, splits: Mapping[str, Sequence[str]], sound: Mapping[str, Decoded]) -> None:
    names = sorted(splits, key=lambda name: (min(_roles(name), default=len(_ROLES)), len(name)))
    reported: set[tuple[str, str]] = set()
    for first, second in combinations(names, 2):
        if not _should_differ(first, second, set(splits[first]), set(splits[second])):
            continue
        originals = defaultdict(list)
        for path in splits[first]:
            originals[sound[path].digest if path in sound else path].append(path)
        for path in splits[second]:
            twins = originals.get(sound[path].digest if path in sound else path, [])
            if twins and (path, twins[0]) not in reported:
                reported.update((path, twin) for twin in twins)
                shown = first_few((os.path.relpath(twin, findings.path) for twin in twins), 3)
                finding = "is listed" if path in twins else f"is identical to {shown}"
                message = f"this image of split {second!r} {finding} in split {first!r}, so scores will be too high."
                findings.add("warning", "image_in_two_splits", path, f"{message} Keep it in one split.")


def _roles(split: str) -> set[int]:
    """`trainval` has two, and `test_inshore` has that of `test`."""
    words = re.findall("[a-z]+", split.lower().replace("trainval", "train val"))
    spellings = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
    return {_ROLES.index(role) for word in words if (role := spellings.get(word, word)) in _ROLES}


def _should_differ(first: str, second: str, ours: set[str], theirs: set[str]) -> bool:
    if _roles(first) and _roles(second):
        return _roles(first).isdisjoint(_roles(second))
    return not (ours <= theirs or theirs <= ours)  # a part of another split, by design


def choose_examples(usable: np.ndarray, wanted: Sequence[int]) -> list[int]:
    """Of the images that are `usable` [N], those `wanted` up to three quarters of a sheet, then an even spread."""
    chosen = dict.fromkeys([*dict.fromkeys(index for index in wanted if usable[index])][: EXAMPLES * 3 // 4])
    rest = np.setdiff1d(np.flatnonzero(usable), list(chosen))
    room = min(EXAMPLES - len(chosen), len(rest))
    return [*chosen, *rest[np.linspace(0, len(rest) - 1, room).astype(int)].tolist()]
