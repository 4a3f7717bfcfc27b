"""CVAT's own XML, version 1.1, for images and for video."""

import logging
import os
import re
from collections import defaultdict
from html import unescape
from pathlib import Path
from typing import Self
from xml.etree.ElementTree import Element

from toolbox.data.annotations import Annotations
from toolbox.data.folders import listing
from toolbox.data.formats.coco_layouts import image_paths
from toolbox.data.formats.documents import number_of, read_xml, text_of
from toolbox.data.formats.image_labels import LINES, MASKS, POINTS, ROUND, ImageLabels, assemble
from toolbox.data.formats.layouts import SPLIT_WORDS
from toolbox.data.formats.outlines import corners_around, turned_corners, upright_corners
from toolbox.data.formats.parsing import flag, name_from, number, peek, read_text
from toolbox.data.formats.per_split import FilePerSplit
from toolbox.data.images import is_image
from toolbox.data.limits import MAX_SPLIT_BYTES
from toolbox.errors import InputError
from toolbox.registry import FORMATS

logger = logging.getLogger(__name__)

_FRAME = re.compile(r"frame_([0-9]{6,9})\.\w+")
_FRAME_SUFFIXES = (".PNG", ".png", ".jpg", ".JPG", ".jpeg", ".JPEG")
_CUBOID = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]


@FORMATS.register_module(name="cvat")
class Cvat(FilePerSplit):
    """CVAT for images and CVAT for video: one XML file for a task or a project, whose subsets are the splits."""

    name = "cvat"
    suffixes = (".xml",)
    lists_classes = True

    @classmethod
    def recognises(cls, file: Path) -> bool:
        start = peek(file)
        return bool(re.search(r"<annotations[\s>]", start) and re.search(r"<(version|meta|image|track)[\s>]", start))

    @classmethod
    def detect(cls, path: Path) -> Self | None:
        if (found := super().detect(path)) is None:
            return None
        splits: dict[str, tuple[Path, str | None]] = {}
        for name, file in found.splits.items():
            subsets = _subsets(file)
            if len(subsets) < 2:
                splits[name] = file, None
                continue
            for subset in subsets:
                word = subset.lower() if subset.lower() in SPLIT_WORDS else subset
                splits[word if len(found.splits) == 1 and word not in splits else f"{name}/{subset}"] = file, subset
        aliases = {alias: name for alias, name in found.aliases.items() if name in splits}
        return cls(path, dict(sorted(splits.items())), aliases)

    @property
    def richness(self) -> int:  # type: ignore[override]
        return 19 if any(" rotation=" in peek(file, 2**20) for file, _ in self.splits.values()) else 14

    def read(self, split: str) -> Annotations:
        file, subset = self.splits[split]
        root = read_xml(file, "annotations", MAX_SPLIT_BYTES)
        members = [each for each in root if subset in (None, each.get("subset", "default"))]
        stills, tracks = ([each for each in members if each.tag == tag] for tag in ("image", "track"))
        folder = next((each.get("subset", "") for each in stills + tracks), "")
        images = [_image(each, f"{file}, image {index}") for index, each in enumerate(stills, 1)]
        frames = _frames(root, tracks, file)
        paths = _paths(file, [image.image_name for image in images + frames], folder)
        images += frames
        if frames and not stills:
            paths, images = _with_empty_frames(paths, images, file)

        listed = [text_of(label, "name") for label in root.findall("meta//labels/label") if _has_extent(label)]
        names = dict.fromkeys([*filter(None, listed), *(name for image in images for name in image.names)])
        classes = {name: category for category, name in enumerate(names, 1)}
        return assemble(self, split, paths, images, source=file, classes=classes)


def _subsets(file: Path) -> list[str]:
    """Without parsing, which takes seconds. Only a project has several."""
    if "<project>" not in peek(file):
        return []
    try:
        tags = re.findall(r"""<(?:image|track)\s[^<>]*?\bsubset=(?:"([^"]*)"|'([^']*)')""", read_text(file))
    except InputError:  # reading will say so, if this format is the one chosen
        return []
    return sorted({unescape("".join(quoted)) for quoted in tags})


def _has_extent(label: Element) -> bool:
    return text_of(label, "type") not in ("tag", "points", "skeleton")


def _image(element: Element, place: str) -> ImageLabels:
    name = name_from(element.get("name"), f"{place}, name")
    width, height = (number(element.get(side) or 0, f"{place}, {side}") for side in ("width", "height"))
    labels = ImageLabels(name, (width, height))
    for index, shape in enumerate(element, 1):
        _add_shape(labels, shape, shape.get("label"), f"{place} ({name:.80}), shape {index}")
    return labels


def _frames(root: Element, tracks: list[Element], file: Path) -> list[ImageLabels]:
    """An export lists every frame of a track, the interpolated ones too."""
    sizes = {
        (number_of(size, "width", str(file), 0), number_of(size, "height", str(file), 0))
        for size in root.findall("meta//original_size")
    }
    size = sizes.pop() if len(sizes) == 1 else (0, 0)
    frames: dict[int, ImageLabels] = defaultdict(lambda: ImageLabels(size=size))
    for index, track in enumerate(tracks, 1):
        for position, shape in enumerate(track, 1):
            place = f"{file}, track {index}, shape {position}"
            if shape.tag != "attribute" and not flag(shape.get("outside"), f"{place}, outside"):  # a track's end
                (frame,) = _numbers(shape, ["frame"], place)
                frames[int(frame)].image_name = f"frame_{int(frame):06}"
                _add_shape(frames[int(frame)], shape, track.get("label"), place)
    return [frames[frame] for frame in sorted(frames)]


def _with_empty_frames(paths: list[str], frames: list[ImageLabels], file: Path) -> tuple[list[str], list[ImageLabels]]:
    """A frame that no track passes through is not in the file."""
    by_path, folder = dict(zip(paths, frames, strict=True)), Path(paths[0]).parent
    present = [str(folder / name) for name in listing(folder)[1] if _FRAME.fullmatch(name) and is_image(name)]
    if not present:
        logger.warning("%s labels a video whose frames are not here. Export it with 'Save images' on.", file)
    for path in set(present) - set(paths):
        by_path[path] = ImageLabels()
        by_path[path].changes["frame(s) have no shapes and count as background"] += 1
    return sorted(by_path), [by_path[path] for path in sorted(by_path)]


def _paths(file: Path, names: list[str], subset: str) -> list[str]:
    """The frames of a video are named without a suffix."""
    choices = []
    for suffix in _FRAME_SUFFIXES:
        choices.append(image_paths(file, [name if is_image(name) else name + suffix for name in names], subset))
        if all(map(is_image, names)) or any(map(os.path.exists, choices[-1])):
            return choices[-1]
    return choices[0]


def _numbers(shape: Element, keys: list[str], place: str) -> list[float]:
    if missing := [key for key in keys if key not in shape.attrib]:
        raise InputError(f"{place}: <{shape.tag}> has no {missing[0]!r}. Export the labels again.")
    return [number(shape.get(key), f"{place}, {key}") for key in keys]


def _points(shape: Element, place: str) -> list[float]:
    pairs = [pair.split(",") for pair in shape.get("points", "").split(";") if pair.strip()]
    if len(pairs) < 2 or any(len(pair) != 2 for pair in pairs):
        raise InputError(f"{place}: expected points such as '1,2;3,4;5,6', but found {shape.get('points')!r:.60}.")
    return [number(each, f"{place}, points") for pair in pairs for each in pair]


def _add_shape(labels: ImageLabels, shape: Element, label: str | None, place: str) -> None:
    if shape.tag in ("points", "skeleton"):
        labels.changes[POINTS] += 1
        return
    if shape.tag not in ("box", "ellipse", "polygon", "polyline", "mask", "cuboid"):
        labels.changes[f"<{shape.tag:.40}> element(s) are not objects and are left out"] += 1
        return
    name = name_from(label, f"{place}, label")
    ticked = {each.get("name") for each in shape if (each.text or "").strip().lower() in ("true", "1")}
    difficult, group = "difficult" in ticked, None if shape.get("group_id") in (None, "0") else shape.get("group_id")
    count = len(labels.names)
    if shape.tag in ("box", "ellipse"):
        labels.add(name, _box(labels, shape, place), difficult)
    elif shape.tag == "polygon":
        labels.add_polygon(name, _points(shape, place), difficult, group)
    elif shape.tag == "polyline":
        labels.changes[LINES] += 1
        labels.add(name, corners_around(_points(shape, place)), difficult)
    elif shape.tag == "mask":
        left, top, width, height = _numbers(shape, ["left", "top", "width", "height"], place)
        labels.changes[MASKS] += 1
        labels.add_part(name, corners_around([left, top, left + width, top + height]), difficult, group)
    else:
        labels.changes["cuboid(s) became the boxes around them"] += 1
        labels.add(name, corners_around(_numbers(shape, _CUBOID, place)), difficult)
    if ticked & {"iscrowd", "is_crowd"} and len(labels.names) > count:
        labels.crowds.add(count)


def _box(labels: ImageLabels, shape: Element, place: str) -> list[float]:
    """A rotation is in degrees, clockwise about the centre."""
    if shape.tag == "ellipse":
        cx, cy, rx, ry = _numbers(shape, ["cx", "cy", "rx", "ry"], place)
        left, top, right, bottom = cx - rx, cy - ry, cx + rx, cy + ry
        labels.changes[ROUND] += 1
    else:
        left, top, right, bottom = _numbers(shape, ["xtl", "ytl", "xbr", "ybr"], place)
    if not (angle := number(shape.get("rotation") or 0, f"{place}, rotation") % 360):
        return upright_corners([left, top, right, bottom])
    labels.oriented = True
    return turned_corners([left, top, right, bottom], angle)
