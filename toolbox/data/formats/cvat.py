"""CVAT's own XML, version 1.1, for images and for video."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from html import unescape
from itertools import pairwise
from pathlib import Path
from typing import Self
from xml.etree.ElementTree import Element

from toolbox.data.annotations import Annotations
from toolbox.data.formats.cvat_frames import frame_files, image_files
from toolbox.data.formats.cvat_shapes import add_shape, numbers_of, skeletons_in
from toolbox.data.formats.documents import number_of, read_xml, text_of
from toolbox.data.formats.image_labels import ImageLabels, assemble
from toolbox.data.formats.layouts import SPLIT_WORDS
from toolbox.data.formats.loose_points import LoosePoints
from toolbox.data.formats.parsing import flag, name_from, number, peek, read_text
from toolbox.data.formats.per_split import FilePerSplit
from toolbox.data.limits import MAX_SPLIT_BYTES
from toolbox.deferred import torch
from toolbox.errors import InputError
from toolbox.registry import FORMATS
from toolbox.structures import Fields, Keypoints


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
        read = [_image(each, f"{file}, image {index}") for index, each in enumerate(stills, 1)]
        images = [each.labels for each in read]
        paths = image_files(file, [image.image_name for image in images], folder) if images else []
        # Among images, a frame is the image with that id.
        frames = _frames(root, tracks, file, {each.get("id", ""): own for each, own in zip(stills, read, strict=True)})
        for each in (*read, *frames.values()):
            each.settle()
        if frames:
            files = frame_files(root, file, folder, sorted(frames))
            _check_key_frames(tracks, files.keys(), file)
            for frame, path in files.items():
                paths.append(path)
                images.append(frames[frame].labels if frame in frames else ImageLabels())
                images[-1].changes["frame(s) have no shapes and count as background"] += frame not in frames

        listed = [text_of(label, "name") for label in root.findall("meta//labels/label") if _has_extent(label)]
        names = dict.fromkeys([*filter(None, listed), *(name for image in images for name in image.names)])
        classes = {name: category for category, name in enumerate(names, 1)}
        labels = assemble(self, split, paths, images, source=file, classes=classes)
        if "keypoints" not in labels.fields:
            return labels
        stated = [Keypoints(torch.zeros(0, len(each.names), 3).double(), each) for each in skeletons_in(root)]
        points = Keypoints.cat([*stated, labels.fields["keypoints"]])
        return replace(labels, fields=Fields(labels.fields | {"keypoints": points}))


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


def _image(element: Element, place: str) -> LoosePoints:
    name = name_from(element.get("name"), f"{place}, name")
    width, height = (number(element.get(side) or 0, f"{place}, {side}") for side in ("width", "height"))
    loose = LoosePoints(ImageLabels(name, (width, height)))
    for index, shape in enumerate(element, 1):
        add_shape(loose, shape, shape.get("label"), f"{place} ({name:.80}), shape {index}")
    return loose


def _frames(root: Element, tracks: list[Element], file: Path, stills: dict[str, LoosePoints]) -> dict[int, LoosePoints]:
    """Adds the shapes of tracks to `stills`, by id, and returns the other frames by number."""
    sizes = {
        (number_of(size, "width", str(file), 0), number_of(size, "height", str(file), 0))
        for size in root.findall("meta//original_size")
    }
    size = sizes.pop() if len(sizes) == 1 else (0, 0)
    frames: dict[int, LoosePoints] = defaultdict(lambda: LoosePoints(ImageLabels(size=size)))
    for index, track in enumerate(tracks, 1):
        for frame, shape, place in _shapes_of(track, f"{file}, track {index}"):
            if not flag(shape.get("outside"), f"{place}, outside"):  # a track's end
                shape.attrib.setdefault("group_id", track.get("group_id", "0"))
                add_shape(stills.get(str(frame)) or frames[frame], shape, track.get("label"), place)
    return dict(frames)


def _shapes_of(track: Element, place: str) -> list[tuple[int, Element, str]]:
    """The frame, the element and the place of each. The track of a skeleton also holds those of its points."""
    shapes = [(shape, f"{place}, shape {position}") for position, shape in enumerate(track, 1)]
    return [
        (int(numbers_of(shape, ["frame"], at)[0]), shape, at)
        for shape, at in shapes
        if shape.tag not in ("attribute", "track")
    ]


def _check_key_frames(tracks: list[Element], frames: Iterable[int], file: Path) -> None:
    """An export lists every frame of a track, the interpolated ones too. A frame that it skips is not background."""
    positions = {frame: position for position, frame in enumerate(frames)}
    for index, track in enumerate(tracks, 1):
        shapes = sorted(_shapes_of(track, f"{file}, track {index}"), key=lambda each: each[0])
        for (frame, shape, place), (following, _, _) in pairwise(shapes):
            skips = frame in positions and positions.get(following, 0) - positions[frame] > 1
            if skips and shape.tag not in ("points", "skeleton") and not flag(shape.get("outside"), place):
                raise InputError(
                    f"{place}: the track has no shapes between its key frames {frame} and {following}."
                    " Export it from CVAT, which fills them in."
                )
