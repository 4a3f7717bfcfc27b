"""The files that CVAT, Label Studio and LabelMe import, as targets of a conversion."""

import json
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats.parsing import write_text
from toolbox.data.writers.targets import Target, home
from toolbox.data.writers.yolo import one_ring
from toolbox.deferred import torch
from toolbox.structures import ROTATED


class _Shape(NamedTuple):
    number: int  # in its image, from 1
    name: str
    box: list[float]  # cx, cy, width, height, and degrees clockwise from 0 to 360
    corners: np.ndarray
    outline: np.ndarray | None  # [K, 2]
    points: dict[str, list[float]]  # the keypoints that are labelled: x, y and COCO's flag, or a score
    difficult: bool
    score: float | None

    def hides(self, point: str) -> bool:
        return self.score is None and self.points[point][2] == 1


def _shapes(labels: Annotations, image: int) -> Iterator[_Shape]:
    own = labels.objects_of(image)
    corners, fields = labels.corners[own], labels.fields.take(own)
    # Of the four ways to write a box, that which starts at the object's first corner.
    ways = ROTATED.from_corners(torch.tensor(corners)).unsqueeze(1).repeat(1, 4, 1)
    ways[:, 1::2, 2:4], ways[..., 4] = ways[:, 1::2, 2:4].flip(2), ways[..., 4] + torch.arange(4.0).double() * np.pi / 2
    gaps = np.linalg.norm(ROTATED.corners(ways)[:, :, 0].numpy() - corners[:, :1], axis=2)
    boxes = ways.numpy()[np.arange(len(ways)), gaps.argmin(1)]
    rings = (
        fields["mask"].in_images(labels.sizes[[image] * len(boxes)]).marks() if "mask" in fields else [[]] * len(boxes)
    )
    for at, (*box, angle) in enumerate(boxes.tolist()):
        points = (
            zip(fields["keypoints"].skeleton.names, fields["keypoints"].values[at].tolist(), strict=True)
            if "keypoints" in fields
            else ()
        )
        yield _Shape(
            *(at + 1, labels.classes[labels.labels[own][at]], [*box, round(np.degrees(angle), 4) % 360], corners[at]),
            one_ring(rings[at]) if rings[at] else None,
            {name: point for name, point in points if point[2] > 0},
            bool(labels.difficult[own][at]),
            float(fields["score"][at]) if "score" in fields else None,
        )


def _point_names(labels: Annotations) -> list[str]:
    return list(labels.fields["keypoints"].skeleton.names) if "keypoints" in labels.fields else []


def _write_xml(path: Path, root: Element) -> None:
    indent(root)
    write_text(path, tostring(root, "unicode") + "\n")


class Cvat(Target):
    """CVAT for images 1.1. Keypoints are points in their object's group."""

    name, holds = "cvat", ("rotation", "difficult", "classes", "mask", "keypoints", "hidden points")

    def write(self, root: Path, splits: Mapping[str, Annotations], held_out: Set[str]) -> None:
        for split, labels in splits.items():
            document = Element("annotations")
            SubElement(document, "version").text = "1.1"
            task = SubElement(SubElement(document, "meta"), "task")
            SubElement(task, "name").text, SubElement(task, "size").text = self.info or split, str(len(labels))
            listed = SubElement(task, "labels")
            for name in dict.fromkeys([*labels.classes, *_point_names(labels)]):
                SubElement(label := SubElement(listed, "label"), "name").text = name
                SubElement(label, "type").text = "any" if name in labels.classes else "points"
            for image, (path, (width, height)) in enumerate(
                zip(labels.paths.tolist(), labels.sizes.tolist(), strict=True)
            ):
                entry = SubElement(
                    document, "image", id=str(image), name=Path(path).name, width=str(width), height=str(height)
                )
                for shape in _shapes(labels, image):
                    self._add(entry, shape)
            _write_xml(root / f"{'annotations' if split == 'all' else split}.xml", document)

    def _add(self, entry: Element, shape: _Shape) -> None:
        common = {"source": "auto" if self.info else "manual", "occluded": "0", "z_order": "0"}
        common |= {"group_id": str(shape.number)} if shape.points else {}
        x, y, width, height, angle = shape.box
        if shape.outline is None:
            edges = {"xtl": x - width / 2, "ytl": y - height / 2, "xbr": x + width / 2, "ybr": y + height / 2}
            place = {key: f"{value:.4f}" for key, value in (edges | ({"rotation": angle} if angle else {})).items()}
        else:
            place = {"points": ";".join(f"{x:.3f},{y:.3f}" for x, y in shape.outline)}
        element = SubElement(
            entry, "box" if shape.outline is None else "polygon", {"label": shape.name, **common, **place}
        )
        if shape.difficult:
            SubElement(element, "attribute", name="difficult").text = "true"
        for name, (x, y, _) in shape.points.items():
            own = {"occluded": str(int(shape.hides(name))), "points": f"{x:.3f},{y:.3f}"}
            SubElement(entry, "points", {"label": name, **common, **own})


class LabelMe(Target):
    name, holds = "labelme", ("rotation", "difficult", "mask", "keypoints", "hidden points")

    def image_folder(self, split: str) -> Path:
        return home(split)

    def write(self, root: Path, splits: Mapping[str, Annotations], held_out: Set[str]) -> None:
        for labels in splits.values():
            for image, (path, (width, height)) in enumerate(
                zip(labels.paths.tolist(), labels.sizes.tolist(), strict=True)
            ):
                document = {
                    "version": "5.5.0",
                    "flags": {"model-labelled": True} if self.info else {},
                    "shapes": [entry for shape in _shapes(labels, image) for entry in self._entries(shape)],
                    "imagePath": Path(path).name,
                    "imageData": None,
                    "imageHeight": height,
                    "imageWidth": width,
                }
                write_text(Path(path).with_suffix(".json"), json.dumps(document, indent=2))

    def _entries(self, shape: _Shape) -> Iterator[dict[str, Any]]:
        note = "" if shape.score is None else f"model-labelled, score {shape.score:.2f}"
        common = {"group_id": shape.number if shape.points else None, "description": note}
        upright = shape.outline is None and not shape.box[4]
        points = shape.outline if shape.outline is not None else shape.corners
        points = np.stack([points.min(0), points.max(0)]) if upright else points
        kind, flags = "rectangle" if upright else "polygon", {"difficult": True} if shape.difficult else {}
        yield {"label": shape.name, "points": points.round(3).tolist(), "shape_type": kind, "flags": flags, **common}
        for name, point in shape.points.items():
            flags = {"occluded": True} if shape.hides(name) else {}
            yield {"label": name, "points": [point[:2]], "shape_type": "point", "flags": flags, **common}


class LabelStudio(Target):
    """Tasks for its local files, and the labelling interface that they fit. A model's labels are predictions."""

    name, holds = "label-studio", ("rotation", "mask", "keypoints")

    def write(self, root: Path, splits: Mapping[str, Annotations], held_out: Set[str]) -> None:
        for split, labels in splits.items():
            tasks = []
            for image, path in enumerate(labels.paths.tolist()):
                shapes = list(_shapes(labels, image))
                answer: dict[str, Any] = {
                    "result": [each for shape in shapes for each in _regions(shape, labels.sizes[image])]
                }
                if self.info:
                    answer |= {
                        "model_version": self.info,
                        "score": min((shape.score or 0 for shape in shapes), default=1),
                    }
                link = f"/data/local-files/?d={quote(Path(path).relative_to(root).as_posix())}"
                tasks.append({"data": {"image": link}, "predictions" if self.info else "annotations": [answer]})
            write_text(root / f"{'tasks' if split == 'all' else split}.json", json.dumps(tasks, indent=1))
        view, first = Element("View"), next(iter(splits.values()))
        SubElement(view, "Image", name="image", value="$image", zoom="true")
        kinds = {"RectangleLabels": first.classes, "PolygonLabels": first.classes if "mask" in first.fields else ()}
        for kind, names in (kinds | {"KeyPointLabels": _point_names(first)}).items():
            if names:
                control = SubElement(view, kind, name=kind.lower(), toName="image")
                control.extend(Element("Label", value=name) for name in names)
        _write_xml(root / "labelling_interface.xml", view)


def _regions(shape: _Shape, size: np.ndarray) -> Iterator[dict[str, Any]]:
    """In percent of the image. A rectangle turns about its top left corner."""

    def region(kind: str, name: str, **value: Any) -> dict[str, Any]:
        frame = {"original_width": int(size[0]), "original_height": int(size[1]), "image_rotation": 0}
        return {"type": kind, "from_name": kind, "to_name": "image", **frame, "value": {**value, kind: [name]}}

    percent, (*centre, width, height, degrees) = 100 / size.clip(1), shape.box
    if shape.outline is None:
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        corner = centre - np.array([width * cos - height * sin, width * sin + height * cos]) / 2
        values = dict(zip(("x", "y", "width", "height"), [*corner * percent, *(width, height) * percent], strict=True))
        whole = region("rectanglelabels", shape.name, **values, rotation=degrees)
    else:
        whole = region("polygonlabels", shape.name, points=(shape.outline * percent).tolist())
    yield {"id": f"object{shape.number}", **whole} | ({} if shape.score is None else {"score": shape.score})
    for at, (name, point) in enumerate(shape.points.items()):
        x, y = point[:2] * percent
        place = {"id": f"object{shape.number}point{at}", "parentID": f"object{shape.number}"}
        yield place | region("keypointlabels", name, x=x, y=y, width=0.5)
