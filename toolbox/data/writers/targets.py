"""The formats that a dataset can be converted to: what each holds, and where its files go."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar
from xml.etree import ElementTree

import numpy as np
import yaml

from toolbox.data.annotations import Annotations
from toolbox.data.formats import coco, dota

UNWRITABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
"""Characters that XML forbids, or that end a line."""


class Target(ABC):
    name: ClassVar[str]
    holds: ClassVar[tuple[str, ...]]  # of rotation, crowd, difficult, area and classes (a list of them)
    needs_sizes: ClassVar[bool] = False  # whether boxes are fractions of their image

    def class_name(self, name: str) -> str:
        """The nearest name that the format can hold."""
        return UNWRITABLE.sub("_", name)

    def image_folder(self, split: str) -> Path:
        return _home(split) / "images"

    @abstractmethod
    def write(self, root: Path, splits: Mapping[str, Annotations]) -> None:
        """The splits have one class list, and images that lie in `image_folder` under stems that differ."""


def _home(split: str) -> Path:
    return Path() if split == "all" else Path(split)


class Coco(Target):
    name, holds = "coco", ("crowd", "difficult", "area", "classes")

    def class_name(self, name: str) -> str:
        return name

    def write(self, root: Path, splits: Mapping[str, Annotations]) -> None:
        for split, labels in splits.items():
            coco.write_labels(root / f"{'annotations' if split == 'all' else split}.json", labels)


class Dota(Target):
    name, holds = "dota", ("rotation", "difficult")

    def class_name(self, name: str) -> str:
        # Our reader takes spaces, but the development kit does not.
        return super().class_name("-".join(name.split()))

    def write(self, root: Path, splits: Mapping[str, Annotations]) -> None:
        for split, labels in splits.items():
            dota.Dota.write(root / _home(split), labels)


class Voc(Target):
    name, holds = "voc", ("difficult",)

    def image_folder(self, split: str) -> Path:
        return Path("JPEGImages")

    def write(self, root: Path, splits: Mapping[str, Annotations]) -> None:
        for split, labels in splits.items():
            paths, boxes = [Path(path) for path in labels.paths.tolist()], np.concatenate(labels.bounds, 1)
            for image, path in enumerate(paths):
                _write_text(root / "Annotations" / f"{path.stem}.xml", self._xml(labels, image, boxes))
            if split != "all":
                _write_text(root / "ImageSets/Main" / f"{split}.txt", "".join(f"{path.stem}\n" for path in paths))

    def _xml(self, labels: Annotations, image: int, boxes: np.ndarray) -> str:
        def add(parent: ElementTree.Element, **values: object) -> None:
            for tag, value in values.items():
                ElementTree.SubElement(parent, tag).text = str(value)

        root, own = ElementTree.Element("annotation"), labels.objects_of(image)
        add(root, folder="JPEGImages", filename=Path(labels.paths[image]).name)
        add(ElementTree.SubElement(root, "size"), width=labels.sizes[image, 0], height=labels.sizes[image, 1], depth=3)
        for label, difficult, box in zip(labels.labels[own], labels.difficult[own], boxes[own].tolist(), strict=True):
            entry = ElementTree.SubElement(root, "object")
            add(entry, name=labels.classes[label], pose="Unspecified", truncated=0, difficult=int(difficult))
            x1, y1, x2, y2 = (f"{round(edge, 3) + 0.0:.13g}" for edge in box)
            add(ElementTree.SubElement(entry, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
        ElementTree.indent(root)
        return ElementTree.tostring(root, "unicode") + "\n"


class Yolo(Target):
    name, needs_sizes = "yolo", True
    holds: ClassVar[tuple[str, ...]] = ("classes",)

    def write(self, root: Path, splits: Mapping[str, Annotations]) -> None:
        for split, labels in splits.items():
            numbers = (self.points(labels) / labels.sizes[labels.owners][:, None]).round(9) + 0.0
            for image, path in enumerate(labels.paths.tolist()):
                own = labels.objects_of(image)
                lines = (
                    " ".join([str(label), *(np.format_float_positional(each, trim="0") for each in points.flat)]) + "\n"
                    for label, points in zip(labels.labels[own], numbers[own], strict=True)
                )
                _write_text(root / _home(split) / "labels" / f"{Path(path).stem}.txt", "".join(lines))
        # Other tools know the validation split by one name.
        spelt = {split.lower(): split for split in splits}
        val = next((spelt[word] for word in ("val", "valid", "validation") if word in spelt), None)
        folders = {
            "val" if each == val else each: self.image_folder(each).as_posix() for each in splits if each != "all"
        }
        names = dict(enumerate(next(iter(splits.values())).classes))
        _write_text(
            root / "data.yaml", yaml.safe_dump({**folders, "names": names}, allow_unicode=True, sort_keys=False)
        )

    def points(self, labels: Annotations) -> np.ndarray:
        """[M, K, 2] pixels: the pairs of numbers on each line."""
        low, high = labels.bounds
        return np.stack([(low + high) / 2, high - low], 1)


class YoloObb(Yolo):
    name, holds = "yolo-obb", ("rotation", "classes")

    def points(self, labels: Annotations) -> np.ndarray:
        return labels.corners


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


TARGETS = {target.name: target for target in (Coco(), Voc(), Yolo(), YoloObb(), Dota())}
