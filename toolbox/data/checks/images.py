"""The images of all splits: those that are missing or damaged, and those that leak from one split to another."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128

from toolbox.data.checks.findings import Example, Findings
from toolbox.data.io.image_files import ImageFileSource, blaming
from toolbox.data.io.images import deep_samples, image_size, read_image
from toolbox.data.io.rasters import Raster, is_raster
from toolbox.data.io.scenes import check_same_bands, open_raster
from toolbox.data.sample import Size
from toolbox.data.splits.rules import SPLIT_WORDS
from toolbox.errors import InputError, first_few
from toolbox.logs import with_progress

Locate = Callable[[str], ImageFileSource]
"""For paths that are not those of files."""

_LARGE = 2**25  # pixels from which images are decoded one at a time, to bound the memory
_one_large = threading.Lock()
EXAMPLES = 20
_ROLES = ("train", "val", "test")


class Decoded(NamedTuple):
    size: Size
    digest: bytes  # of the upright pixels, so that a copy with other metadata or in another format matches
    bands: int = 3
    deep: bool = False


def decode_all(paths: Sequence[str], locate: Locate = str) -> dict[str, Decoded | str]:
    """For each image what it holds, or why it cannot be read."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        # In parts, so that Ctrl-C need not wait for the whole dataset.
        parts = (pool.map(partial(_decode, locate), paths[at : at + 256]) for at in range(0, len(paths), 256))
        return dict(zip(paths, with_progress(chain.from_iterable(parts), "Checking", len(paths)), strict=True))


def _decode(locate: Locate, path: str) -> Decoded | str:
    try:
        size = image_size(locate(path))
        if locate is str and is_raster(path) and (raster := open_raster(path)):
            return _decode_raster(raster)
        with _one_large if size[0] * size[1] >= _LARGE else nullcontext():
            # Scaled to 8 bits, two frames that differ only in temperature could pass for copies.
            samples = deep_samples(locate(path))
            pixels = read_image(locate(path)) if samples is None else samples
            return Decoded(
                size,
                repr(size).encode() + xxh3_128(np.ascontiguousarray(pixels).data).digest(),
                pixels.shape[2],
                samples is not None,
            )
    except InputError as error:
        return str(error)


def _decode_raster(raster: Raster) -> Decoded:
    digest, (width, height) = xxh3_128(), raster.size
    step = max(_LARGE // (width * len(raster.bands)), 1)
    with _one_large, blaming(raster.path):
        for top in range(0, height, step):
            samples = raster.samples((0, top, width, min(top + step, height)), raster.bands)
            digest.update(b"" if samples.is_empty() else np.ascontiguousarray(samples.colour).data)
    return Decoded(raster.size, repr(raster.size).encode() + digest.digest(), *raster.kind)


def check_images(findings: Findings, splits: Mapping[str, Sequence[str]], locate: Locate = str) -> dict[str, Decoded]:
    """Decode each image once, and return the sound ones."""
    sound = {}
    every = list(dict.fromkeys(path for paths in splits.values() for path in paths))
    for path, result in decode_all(every, locate).items():
        findings.folders.add(os.path.dirname(path))
        if isinstance(result, Decoded):
            sound[path] = result
        elif locate is not str or os.path.exists(path):
            findings.add("error", "corrupt_image", path, result.removeprefix(f"{path}: "))
        else:
            findings.add("error", "missing_image", path, "no such image. Restore it, or remove it from the labels.")
    for name, paths in splits.items():
        if not paths:
            findings.add("warning", "empty_split", findings.path, f"split {name!r} has no images.")
    if any(image.bands not in (1, 3) for image in sound.values()):
        try:
            check_same_bands({(image.bands, image.deep): path for path, image in sound.items()})
        except InputError as error:
            findings.add_message("error", "different_bands", str(error))
    sizes = np.array([image.size for image in sound.values()]).reshape(-1, 2)
    findings.measure("image_width", sizes[:, 0])
    findings.measure("image_height", sizes[:, 1])
    _check_leaks(findings, splits, sound)
    return sound


def check_whole_images(
    findings: Findings,
    splits: Mapping[str, Sequence[str]],
    labels: Sequence[str],
    wanted: Sequence[int] = (),
    locate: Locate = str,
) -> None:
    """For images that have one label each. `labels` and the examples that are `wanted` run through all the splits."""
    sound = check_images(findings, splits, locate)
    labelled = list(zip(chain(*splits.values()), labels, strict=True))
    first: dict[bytes, tuple[str, str]] = {}
    for path, label in (pair for pair in labelled if pair[0] in sound):
        twin, other = first.setdefault(sound[path].digest, (path, label))
        if other != label:
            twin = os.path.relpath(twin, findings.path)
            message = f"labelled {label!r}, but identical to {twin}, which is labelled {other!r}. Keep the right one."
            findings.add("warning", "image_with_two_labels", path, message)
    chosen = choose_examples(np.array([path in sound for path, _ in labelled], bool), wanted)
    findings.examples = [Example(*labelled[index], locate=locate) for index in chosen]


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
    return {_ROLES.index(SPLIT_WORDS[word]) for word in words if word in SPLIT_WORDS}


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
