"""What a predictor is given: files, folders, patterns, URLs, videos and arrays, as one image after another."""

import glob
import io
import logging
import os
import re
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from toolbox import storage
from toolbox.data.io.bands import as_picture
from toolbox.data.io.folders import walk
from toolbox.data.io.georeference import Georeference
from toolbox.data.io.image_files import Encoded
from toolbox.data.io.images import IMAGE_SUFFIXES, Scale, Shrunk, read_image, read_shrunk
from toolbox.data.io.scenes import LARGE, Scene, open_image
from toolbox.data.io.video import VIDEO_SUFFIXES, Video
from toolbox.data.sample import Sample, Size
from toolbox.errors import InputError, ToolboxError

logger = logging.getLogger(__name__)

ImageSource = storage.Location | Image.Image | np.ndarray
Images = ImageSource | Iterable[ImageSource]
PICTURE_SIDE = 4096


@dataclass(eq=False)
class Origin:
    """One decoded image, and where it came from."""

    source: ImageSource  # as it was given; of a video, the frame's pixels
    pixels: np.ndarray | Scene | None = field(repr=False)  # until `forget`
    name: str = ""
    local: ImageSource | None = None  # the copy of a URL
    levels: Scale | None = None
    frame: int | None = None  # from 0, in a video
    rate: float = 0.0  # that video's frames a second
    small: Shrunk | None = field(default=None, repr=False)  # in place of the pixels, of a large JPEG
    size: tuple[int, int] = field(init=False)  # width, height
    georeference: Georeference | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        height, width = (
            (self.small.factor * side for side in self.small.pixels.shape[:2]) if self.small else self.open().shape[:2]
        )
        self.size, self.georeference = (width, height), getattr(self.pixels, "georeference", None)

    @property
    def public_name(self) -> str:
        """Without a URL's user and password, or a query that signs it."""
        return (
            re.sub(r"(?i)(?<=://)[^/?]*@|\?.*(sig|token|key|credential|secret|pass|auth).*", "", self.name)
            if storage.is_url(self.name)
            else self.name
        )

    def open(self, levels: Scale | None = None) -> np.ndarray | Scene:
        """The pixels, on another scale if `levels` gives one."""
        if self.pixels is not None and levels in (None, self.levels):
            return self.pixels
        if self.small:  # the file may have changed or gone since
            return read_image(Encoded(self.name, io.BytesIO(self.small.content)), levels or self.levels)
        return open_image(self.source if self.local is None else self.local, levels or self.levels)

    def read(self, levels: Scale | None = None) -> np.ndarray:
        return np.asarray(self.open(levels))

    def for_pipeline(self) -> Sample | np.ndarray:
        return Sample.unlabelled(self.small.pixels).shrunk(self.small.factor) if self.small else self.read()

    @property
    def held_bytes(self) -> int:
        return getattr(self.small.pixels if self.small else self.pixels, "nbytes", 0)

    def picture(self) -> np.ndarray:
        """RGB. That of a large raster is smaller than the image."""
        image = self.open()
        if isinstance(image, Scene) and image.size > LARGE:
            return image.picture(PICTURE_SIDE)
        return as_picture(np.asarray(image))

    def forget(self) -> None:
        """Free the pixels. They can be read again."""
        self.pixels = self.small = None


def decode(
    images: Images, levels: Scale | None, shrinking: Callable[[Size], int] | None = None
) -> Generator[Origin | InputError, None, None]:
    """Each image and each frame in turn. What cannot be read gives its error, after the frames before the damage.

    `shrinking` says by how much a JPEG of a size may be decoded smaller.
    """
    is_single = isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4
    given: Any = [images] if is_single or not isinstance(images, Iterable) else images
    for source in given:
        files, problems = find_inputs([os.fspath(source)]) if isinstance(source, str | os.PathLike) else ([""], [])
        yield from problems
        for file in files:
            local = None
            try:
                local = fetch(file) if storage.is_url(file) else None
                if is_video(file):
                    video = Video(local or Path(file), file)
                    for number, frame in enumerate(video):
                        yield Origin(frame, read_image(frame, levels), file, None, levels, number, video.rate)
                else:
                    own = source if not file or file == os.fspath(source) else file
                    if file and shrinking and (small := read_shrunk(local or file, shrinking)):
                        yield Origin(own, None, file, local, levels, small=small)
                    else:
                        yield Origin(own, open_image(local or own, levels), file, local, levels)
            except InputError as error:
                yield InputError(str(error).replace(str(local), file)) if local else error


def are_files(images: Images) -> bool:
    """Local ones. A download could not be interrupted in another thread, nor may the caller's iterator expect one."""
    given = images if isinstance(images, list | tuple) else [images]
    return all(isinstance(each, str | os.PathLike) and not storage.is_url(each) for each in given)


def in_order_of_numbers(frames: Images) -> Images:
    """The files of a folder or a pattern, with 2.jpg before 10.jpg. Anything else is in its order already."""
    if not isinstance(frames, str | os.PathLike):
        return frames
    files = _expand(os.fspath(frames))
    videos = [file for file in files if is_video(file)]
    if len(videos) == len(files) > 1:
        raise InputError(f"{frames}: it has {len(videos)} videos, and one is tracked at a time. Name it alone.")
    if 0 < len(videos) < len(files):  # such as the video that was made of the frames
        logger.warning("%s: its images are tracked as frames. For a video, such as %s, name that.", frames, videos[0])
        files = [file for file in files if not is_video(file)]
    return sorted(files, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def is_video(name: str) -> bool:
    return storage.suffix(name) in VIDEO_SUFFIXES


def fetch(location: str) -> Path:
    """A host that does not answer is one bad input among many, and no reason to stop."""
    try:
        return storage.local_file(location, "the input")
    except ToolboxError as error:
        raise InputError(str(error)) from error


def find_inputs(names: Sequence[str]) -> tuple[list[str], list[InputError]]:
    """The images and videos among files, folders, URLs and globs, each once, and what led to none."""
    files, problems = [], []
    for name in names:
        try:
            files += _expand(name)
        except ToolboxError as error:
            problems.append(InputError(str(error)))
    return list(dict.fromkeys(files)), problems


def _expand(name: str) -> list[str]:
    if storage.is_url(name):
        if _is_media(name) or (name.startswith("http") and not name.endswith("/")):
            return [name]
        keys = storage.with_retries(lambda: storage.list_files(name), name)
        found = [f"{name.rstrip('/')}/{key}" for key in sorted(keys) if _is_media(key)]
    elif os.path.isdir(name):
        found = _in_folder(name)
    elif os.path.exists(name):
        return [name]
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
