"""Which format a path is read in."""

import logging
import os
from pathlib import Path

from toolbox.data.formats.base import Format
from toolbox.data.formats.per_image import FilePerImage
from toolbox.data.formats.rivals import LabelSet, agreed
from toolbox.data.io.folders import listing_once
from toolbox.errors import InputError, did_you_mean
from toolbox.registry import FORMATS

logger = logging.getLogger(__name__)


def open_dataset(path: str | os.PathLike[str], *, detailed: bool = False) -> Format:
    """The dataset in a folder or annotation file. Of formats that agree, the richest; `PATH@voc` picks one.

    What follows a colon, as in `PATH@geo:species`, becomes the format's `choice`.

    Its labels have their masks and keypoints if it is `detailed`.
    """
    dataset = _chosen(path)
    dataset.detailed = detailed
    if not os.path.exists(os.path.expanduser(path)) and (
        choice := os.fspath(path).rpartition("@")[2].partition(":")[2]
    ):
        if not hasattr(dataset, "choice"):
            raise InputError(f"{path}: {dataset.name} has nothing to choose. Leave out :{choice}.")
        dataset.choice = choice
    return dataset


def _chosen(path: str | os.PathLike[str]) -> Format:
    path, names = place_and_formats(path)
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path}: the file is empty. Export the labels again.")
    found: list[Format] = []
    faults = []
    with listing_once():
        for name in names:
            try:
                found += filter(None, [FORMATS.get(name).detect(path)])
            except InputError as error:
                faults.append(error)
    if not found and faults:
        raise faults[0]
    if not found and path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar")) and path.is_file():
        raise InputError(f"{path}: an archive. Unpack it, and give --data the folder.")
    if not found:
        raise InputError(
            f"{path}: found no labels in a known format ({', '.join(names)})."
            " Give --data the folder that holds the labels, or one annotation file."
        )
    for fault in faults:
        logger.warning("Labels in another format cannot be read, and are passed over: %s", fault)
    spare = [other for each in found if isinstance(each, FilePerImage) for other in each.spare_sets()]
    if len(found) == 1 and not spare:
        return found[0]
    sets = [LabelSet(each, _choice(each, path)) for each in found]
    return agreed(sets, [LabelSet(each, f"{each.path}@{each.name}") for each in spare], path)


def place_and_formats(path: str | os.PathLike[str]) -> tuple[Path, list[str]]:
    """The existing file or folder that `PATH` or `PATH@FORMAT` means, and the formats to try there."""
    given, names = os.path.abspath(os.path.expanduser(path)), FORMATS.names()
    if os.path.exists(given):
        return Path(given), names
    place, _, name = given.rpartition("@")
    if not os.path.exists(place) or os.sep in name:
        raise InputError(f"{given}: no such file or folder. Give --data a dataset's folder or annotation file.")
    if (name := name.partition(":")[0]) not in names:
        raise InputError(f"{given}: {name!r} is not a format.{did_you_mean(name, names)} They are {', '.join(names)}.")
    return Path(place), [name]


def _choice(dataset: Format, path: Path) -> str:
    """With other labels in its own format beside it, only its folder tells it from them."""
    if isinstance(dataset, FilePerImage) and dataset.spare:
        path = Path(os.path.commonpath({file.parent for file in dataset.label_files}))
    return f"{path}@{dataset.name}"
