"""The shapes in CVAT's XML."""

import re
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from toolbox.data.formats.documents import text_of
from toolbox.data.formats.image_labels import CUBOIDS, LINES, ImageLabels
from toolbox.data.formats.loose_points import LoosePoints
from toolbox.data.formats.outlines import corners_around, turned_corners, upright_corners
from toolbox.data.formats.parsing import flag, name_from, number
from toolbox.errors import InputError
from toolbox.structures import Skeleton
from toolbox.structures.regions import Spans

_TICKED = ("true", "1", "yes")
_CUBOID = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]


def numbers_of(shape: Element, keys: list[str], place: str) -> list[float]:
    if missing := [key for key in keys if key not in shape.attrib]:
        raise InputError(f"{place}: <{shape.tag}> has no {missing[0]!r}. Export the labels again.")
    return [number(shape.get(key), f"{place}, {key}") for key in keys]


def add_shape(loose: LoosePoints, shape: Element, label: str | None, place: str) -> None:
    labels = loose.labels
    if shape.tag not in ("box", "ellipse", "polygon", "polyline", "mask", "cuboid", "points", "skeleton"):
        labels.changes[f"<{shape.tag:.40}> element(s) are not objects and are left out"] += 1
        return
    name = name_from(label, f"{place}, label")
    ticked = {each.get("name", "").lower() for each in shape if (each.text or "").strip().lower() in _TICKED}
    difficult = bool(ticked & {"difficult", "ignore"})
    group = None if shape.get("group_id") in (None, "0") else shape.get("group_id")
    count = len(labels.names)
    if shape.tag == "box":
        corners = _box(labels, shape, place)
        labels.add_box(name, corners, difficult, group if corners[1] == corners[3] else None)
    elif shape.tag == "ellipse":
        labels.add_ellipse(name, _box(labels, shape, place), difficult, group)
    elif shape.tag == "polygon":
        labels.add_polygon(name, _points(shape, place), difficult, group)
    elif shape.tag == "polyline":
        labels.changes[LINES] += 1
        labels.add(name, corners_around(_points(shape, place)), difficult)
    elif shape.tag == "mask":
        left, top, width, height = box = numbers_of(shape, ["left", "top", "width", "height"], place)
        corners = corners_around([left, top, left + width, top + height])
        labels.add_part(name, corners, difficult, group, partial(_pixels, shape.get("rle", ""), box, place))
    elif shape.tag == "points":
        loose.add(name, _points(shape, place, least=1), flag(shape.get("occluded"), place), group)
    elif shape.tag == "skeleton":
        loose.add_skeleton(name, dict(_joint(each, place) for each in shape.findall("points")), group)
    else:
        labels.changes[CUBOIDS] += 1
        labels.add(name, corners_around(numbers_of(shape, _CUBOID, place)), difficult)
    if ticked & {"iscrowd", "is_crowd"}:
        labels.mark_crowd(count, name, group)
    loose.note(group, count)


def skeletons_in(root: Element) -> list[Skeleton]:
    """Each lists its points as labels with a parent, and draws its edges in SVG."""
    labels, skeletons = root.findall("meta//labels/label"), []
    for label in labels:
        own = [text_of(each, "name") for each in labels if text_of(each, "parent") == text_of(label, "name")]
        if names := tuple(dict.fromkeys(own)):
            tags = [dict(re.findall(r'data-([\w-]+)="([^"]*)"', tag)) for tag in text_of(label, "svg").split("<")]
            nodes = {
                tag.get("node-id"): names.index(tag["label-name"]) for tag in tags if tag.get("label-name") in names
            }
            edges = [[nodes.get(tag.get(end, ""), -1) for end in ("node-from", "node-to")] for tag in tags]
            skeletons.append(Skeleton(names).with_edges(edges))
    return skeletons


def _points(shape: Element, place: str, least: int = 2) -> list[float]:
    pairs = [pair.split(",") for pair in shape.get("points", "").split(";") if pair.strip()]
    if len(pairs) < least or any(len(pair) != 2 for pair in pairs):
        raise InputError(f"{place}: expected points such as '1,2;3,4;5,6', but found {shape.get('points')!r:.60}.")
    return [number(each, f"{place}, points") for pair in pairs for each in pair]


def _joint(point: Element, place: str) -> tuple[str, tuple[float, float, int]]:
    name = name_from(point.get("label"), f"{place}, a point's label")
    if flag(point.get("outside"), f"{place}, outside"):
        return name, (0, 0, 0)
    x, y = _points(point, place, least=1)[:2]
    return name, (x, y, 1 if flag(point.get("occluded"), f"{place}, occluded") else 2)


def _pixels(text: str, box: list[float], place: str) -> Spans | None:
    """Runs go along the rows of the box, and the first is background."""
    left, top, width, height = box
    runs = np.array([number(run, f"{place}, rle") for run in text.split(",") if run.strip()], np.int64)
    if min(width, height) < 1 or runs.min(initial=0) < 0 or runs.sum() != width * height or height > 2**20:
        raise InputError(f"{place}: its runs do not add up to {width:g} x {height:g} pixels. Export the labels again.")
    across = np.array([[0, 1, left], [1, 0, top], [0, 0, 1]])
    return Spans.of_runs(runs, int(width)).moved(across) if runs[1::2].any() else None


def _box(labels: ImageLabels, shape: Element, place: str) -> list[float]:
    """A rotation is in degrees, clockwise about the centre."""
    if shape.tag == "ellipse":
        cx, cy, rx, ry = numbers_of(shape, ["cx", "cy", "rx", "ry"], place)
        left, top, right, bottom = cx - rx, cy - ry, cx + rx, cy + ry
    else:
        left, top, right, bottom = numbers_of(shape, ["xtl", "ytl", "xbr", "ybr"], place)
    if not (angle := number(shape.get("rotation") or 0, f"{place}, rotation") % 360):
        return upright_corners([left, top, right, bottom])
    labels.oriented = True
    return turned_corners([left, top, right, bottom], angle)
