"""The files that `tbx predict` is asked for, and the names of their pictures."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from toolbox import storage
from toolbox.data.folders import walk
from toolbox.data.images import IMAGE_SUFFIXES
from toolbox.data.video import VIDEO_SUFFIXES
from toolbox.errors import InputError, ToolboxError


def is_video(name: str) -> bool:
    return storage.suffix(name) in VIDEO_SUFFIXES


def fetch(location: str) -> Path:
    """A host that does not answer is one bad input among many, and no reason to stop."""
    try:
        return storage.local_file(location, "the input")
    except ToolboxError as error:
        raise InputError(str(error)) from error


def find_inputs(names: Sequence[str]) -> tuple[list[str], list[ToolboxError]]:
    """The images and videos among files, folders, URLs and globs, each once, and what led to none."""
    files, problems = [], []
    for name in names:
        try:
            files += _expand(name)
        except ToolboxError as error:
            problems.append(error)
    return list(dict.fromkeys(files)), problems


def _expand(name: str) -> list[str]:
    if storage.is_url(name):
        if _is_media(name):
            return [name]
        keys = storage.with_retries(lambda: storage.list_files(name), name)
        found = [f"{name.rstrip('/')}/{key}" for key in sorted(keys) if _is_media(key)]
    elif os.path.isfile(name):
        return [name]
    elif os.path.isdir(name):
        found = _in_folder(name)
    elif glob.escape(name) != name:  # a name that exists is never a pattern, brackets or not
        matches = sorted(glob.glob(os.path.expanduser(name), recursive=True))
        found = [file for match in matches for file in (_in_folder(match) if os.path.isdir(match) else [match])]
        if not (found := list(filter(_is_media, found))):
            raise InputError(f"{name}: no image or video matches this pattern.")
    else:
        raise InputError(f"{name}: there is no such file or folder.")
    if not found:
        raise InputError(f"{name}: this folder holds no images or videos.")
    return found


def _in_folder(folder: str) -> list[str]:
    return [
        str(path) for path in sorted(place / n for place, names in walk(Path(folder)) for n in names if _is_media(n))
    ]


def _is_media(name: str) -> bool:
    return storage.suffix(name) in IMAGE_SUFFIXES or is_video(name)


def picture_names(files: Sequence[str], out: str) -> dict[str, str]:
    """A file name for each input's picture or video, none the same, and none that is an input."""
    inputs = {os.path.realpath(file) for file in files}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for file in files:
        own = Path(file).suffix
        suffix = ".mp4" if is_video(file) else own if own.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
        name, copies = Path(file).stem + suffix, 1
        while name.lower() in taken:
            name = f"{Path(file).stem}_{(copies := copies + 1)}{suffix}"
        if os.path.realpath(Path(out, name)) in inputs or f"{out.rstrip('/')}/{name}" == file:
            raise InputError(f"--out {out}: a picture would replace the input {name}. Choose another folder.")
        taken.add(name.lower())
        names[file] = name
    return names
