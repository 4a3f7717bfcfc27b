"""What a YOLO dataset says about itself: class names and splits, in `data.yaml`, `obj.data` or a list of names."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from toolbox.data.formats.class_lists import Names, read_names
from toolbox.data.formats.documents import read_yaml
from toolbox.data.formats.layouts import IMAGE_FOLDERS, LABEL_FOLDERS, SPLIT_WORDS
from toolbox.data.formats.parsing import peek, read_text
from toolbox.data.io.folders import listing, subfolder
from toolbox.data.io.images import is_image
from toolbox.data.limits import MAX_CLASSES, MAX_SETTINGS_BYTES
from toolbox.data.spelling import Spellings
from toolbox.errors import InputError, first_few
from toolbox.structures import Skeleton

logger = logging.getLogger(__name__)

CLASS_NUMBER = re.compile(r"[0-9]{1,9}(\.0*)?|[0-9]\.[0-9]+e\+[0-9]+")  # NumPy's savetxt writes 1.0e+00

_NAME_FILES = ("classes.txt", "_darknet.labels", "obj.names", "_classes.txt", "labels.txt", "predefined_classes.txt")
_SETTING = re.compile(r"""(^|[{,])\s*["']?(names["']?\s*[:=]|nc["']?\s*:)""", re.MULTILINE | re.IGNORECASE)
_SPLIT = re.compile(r"""(^|[{,])\s*["']?(train|val|valid|test)["']?\s*[:=]""", re.MULTILINE | re.IGNORECASE)
_VALIDATION = ("val", "valid", "validation")
_NOTHING = ("", "~", "null", "Null", "NULL", "None")


class Settings(NamedTuple):
    file: Path
    root: str  # the `path` key
    splits: dict[str, list[str]]  # image folders and list files, as they are written
    names: Names | None
    class_count: int | None
    keypoints: int | None  # how many numbers they take on a line, or 0 if that is not said
    skeleton: Skeleton | None


def is_settings(file: Path) -> bool:
    """A model's YAML has `nc` too, but neither names nor splits."""
    if file.suffix.lower() not in (".yaml", ".yml", ".data"):
        return False
    text = peek(file, 2**16).replace("\r", "\n")
    return bool(_SETTING.search(text) and ("names" in text.lower() or _SPLIT.search(text)))


def settings_in(folder: Path) -> list[Path]:
    """The likeliest first."""
    files = [folder / name for name in listing(folder)[1] if name.lower().endswith((".yaml", ".yml", ".data"))]
    return sorted(filter(is_settings, files), key=lambda file: file.stem.lower() not in ("data", "dataset"))


def read_settings(file: Path) -> Settings:
    if file.suffix.lower() == ".data":
        lines = (line.partition("=") for line in read_text(file, MAX_SETTINGS_BYTES).splitlines())
        document = {key: value.strip() for key, _, value in lines}
    elif not isinstance(document := read_yaml(file), dict):
        raise InputError(f"{file}: expected keys such as 'train' and 'names'.")
    keys: dict[str, Any] = {key.strip().lower(): value for key, value in document.items() if value not in _NOTHING}
    splits = {key: _strings(keys[key], f"{file}, {key}") for key in SPLIT_WORDS if key in keys}
    splits |= {key.strip(): [value.strip()] for key, value in document.items() if _is_other_split(key, value, file)}
    root = "".join(_strings(keys.get("path", []), f"{file}, path")[:1])
    names = _names(keys["names"], file) if "names" in keys else None
    stated = keys.get("nc", keys.get("classes"))
    count = int(stated) if isinstance(stated, str) and re.fullmatch(r"[0-9]{1,9}", stated) else None
    return Settings(file, root, splits, names, count, *_keypoints(keys, file))


def _keypoints(keys: dict[str, Any], file: Path) -> tuple[int | None, Skeleton | None]:
    if "kpt_shape" not in keys:
        return 0 if keys.get("task") == "pose" or "flip_idx" in keys else None, None
    if not (shape := re.fullmatch(r"\W*([0-9]{1,6})\W+([23])\W*", str(keys["kpt_shape"]))):
        raise InputError(f"{file}, kpt_shape: expected the number of keypoints and 2 or 3, such as [17, 3].")
    count, by_class = int(shape[1]), keys.get("kpt_names", [])
    try:
        lists = {tuple(own) for own in (by_class.values() if isinstance(by_class, dict) else [by_class])}
        names = lists.pop() if len(lists) == 1 else ()
        flip, sigmas = tuple(map(int, keys.get("flip_idx", ()))), tuple(map(float, keys.get("kpt_oks_sigmas", ())))
        skeleton = Skeleton(names if len(set(names)) == count else Skeleton.numbered(count).names, (), flip, sigmas)
    except (ValueError, TypeError) as error:
        raise InputError(f"{file}: {error}. Correct its flip_idx, kpt_names or kpt_oks_sigmas.") from None
    return count * int(shape[2]), skeleton


def _is_other_split(key: str, value: Any, file: Path) -> bool:
    """Other keys hold many things. A split's names a folder of images, or a list of them, that is called as it is."""
    name = key.strip().lower()
    if name in SPLIT_WORDS or not isinstance(value, str) or "\0" in value:
        return False
    parts = value.strip().lower().replace("\\", "/").split("/")
    if parts[-1] == f"{name}.txt" and (names := locate(value.strip(), file.parent)):
        return is_image(peek(names).strip().partition("\n")[0].strip())
    return name in parts and any(part in IMAGE_FOLDERS for part in parts if part != name)


def _strings(value: Any, place: str) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) and each.strip() and "\0" not in each for each in values):
        raise InputError(f"{place}: expected text or a list of texts, but found {value!r:.60}.")
    return [each.strip() for each in values]


def _names(value: Any, file: Path) -> Names | None:
    place = f"{file}, names"
    if isinstance(value, str):
        if found := locate(value, file.parent):
            return read_names(found)
        if re.search(r"\.(names|txt|labels)$", value, re.IGNORECASE):
            return None  # a stale path, so the usual places are searched
        raise InputError(f"{place}: {value!r:.60} is not a list such as [cat, dog], or a file of names.")
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):  # - 0: cat
        value = {key: name for each in value for key, name in each.items()}
    if isinstance(value, list):
        return Names(dict(enumerate(_strings(value, place))), file)
    if odd := [key for key in value if not re.fullmatch(r"[0-9]{1,9}", key)]:
        raise InputError(f"{place}: the keys are class numbers from 0, but found {first_few(map(repr, odd))}.")
    return Names(dict(sorted(zip(map(int, value), _strings(list(value.values()), place), strict=True))), file)


def settings_near(labels: Path, root: Path) -> Settings | None:
    return next((read_settings(file) for place in _places(labels, root) for file in settings_in(place)), None)


def names_near(labels: Path, root: Path) -> Names | None:
    """From the nearest settings or file of names."""
    for place in _places(labels, root):
        stated = (read_settings(file).names for file in settings_in(place))
        if names := next(filter(None, stated), None) or names_in(place):
            return names
    return None


def names_in(folder: Path) -> Names | None:
    files = {name.lower(): folder / name for name in listing(folder)[1]}
    names = (*_NAME_FILES, *(name for name in files if name.endswith(".names")))
    return next((read_names(files[name]) for name in names if name in files), None)


def _places(labels: Path, root: Path) -> Iterator[Path]:
    """A folder of labels, that of its images, and those above it within the dataset."""
    for folder in (labels, *labels.parents):
        yield from filter(None, (folder, subfolder(folder, *IMAGE_FOLDERS)))
        inside = folder != root and folder.is_relative_to(root)
        if not inside and not folder.name.lower().startswith((*LABEL_FOLDERS, *SPLIT_WORDS, "obj_")):
            break


def class_name(field: str, names: Names | None, place: str) -> str:
    """What the class field of a line stands for. Without `names`, a class is called by its number."""
    if not CLASS_NUMBER.fullmatch(field) or not float(field).is_integer():
        if names and field in names.by_number.values():
            return field
        raise InputError(f"{place}: {field!r:.60} is not a class number such as 0.")
    index = int(float(field))
    if names is None:
        if index >= MAX_CLASSES:
            raise InputError(f"{place}: class {field} is over the limit of {MAX_CLASSES:,} classes.")
        return str(index)
    if index not in (known := names.by_number):
        span = f" ({min(known)} to {max(known)})" if known else ""
        raise InputError(f"{place}: class {field}, but {names.file} names {len(known)} classes{span}.")
    return known[index]


def class_numbers(lists: Iterable[Names], used: set[str], source: Path) -> dict[str, int]:
    """Every class in order, with its number. `used` is what `class_name` gave."""
    numbers: dict[str, int] = {}
    for names in lists:
        if repeated := [name for name, times in Counter(names.by_number.values()).items() if times > 1]:
            logger.warning("%s: classes listed twice count as one: %s.", names.file, first_few(repeated))
        for index, name in names.by_number.items():
            numbers.setdefault(name, index)
    if unnamed := used - set(numbers):
        logger.warning(
            "%s: found no class names, so the classes are called by their numbers."
            " Add classes.txt, with a name on each line.",
            source,
        )
        numbers |= {str(index): index for index in range(max(map(int, unnamed)) + 1)}
    distinct = len(set(numbers.values())) == len(numbers)
    return numbers if distinct else {name: index for index, name in enumerate(numbers)}


def locate(written: str, home: Path, root: str = "") -> Path | None:
    """What a path in a file in `home` means, though it was written on another machine or for another folder.

    `root` is what the file says the path starts from. What lies in `home` comes first, since a copy of a dataset
    still names the original.
    """
    written, root = written.replace("\\", "/"), root.replace("\\", "/")
    exact = Path(os.path.normpath(os.path.join(home, os.path.expanduser(root), os.path.expanduser(written))))
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    if exact.is_relative_to(home) and os.path.exists(exact):
        return exact
    if parts and (whole := _in_any_case(home, parts)):
        return whole
    if os.path.exists(exact):
        return exact
    # Without its split's name, the end of train/images could be any split's.
    last = max((at for at, part in enumerate(parts) if part.lower() in SPLIT_WORDS), default=len(parts) - 1)
    tails = [parts[start:] for start in range(max(1, last - 8), last + 1)]
    inner = [home / Path(root).name] if root else []
    choices = [(base, parts) for base in (*inner, home.parent) if parts] + [(home, tail) for tail in tails]
    return next(filter(None, (_in_any_case(base, tail) for base, tail in choices)), None)


def _in_any_case(folder: Path, parts: list[str]) -> Path | None:
    """Also with any word for validation."""
    for part in parts:
        if not os.path.exists(folder / part):
            present = Spellings(name for names in listing(folder) for name in names)
            words = [part, *(_VALIDATION if part.lower() in _VALIDATION else ())]
            if not (part := next(filter(None, (present.find(word, folder) for word in words)), "")):
                return None
        folder /= part
    return folder
