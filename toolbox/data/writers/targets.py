"""The formats that a dataset can be converted to: what each holds, and where its files go."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import ClassVar
from xml.etree import ElementTree

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.formats import coco, dota
from toolbox.data.formats.parsing import write_text

UNWRITABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
"""Characters that XML forbids, or that end a line."""
_VALIDATION = ("val", "valid", "validation")


class Target(ABC):
    name: ClassVar[str]
    # Of rotation, crowd, difficult, area, classes (a list), hidden points, skeleton, a field or all fields.
    holds: ClassVar[tuple[str, ...]]
    needs: ClassVar[str | None] = None  # a field that it is for
    needs_sizes: ClassVar[bool] = False  # whether boxes are fractions of their image
    needs_validation: ClassVar[bool] = False  # whether its tools refuse data without a `train` and a `val`
    needs_opencv: ClassVar[bool] = False  # whether its tools open images with cv2.imread alone

    def __init__(self, info: str = "") -> None:
        self.info = info  # says which model made the labels, if one did

    def class_name(self, name: str) -> str:
        """The nearest name that the format can hold."""
        return UNWRITABLE.sub("_", name)

    def image_folder(self, split: str) -> Path:
        return home(split) / "images"

    def image_stem(self, stem: str) -> str:
        """The nearest that the format's tools can take."""
        return stem

    def image_suffix(self, suffix: str) -> str:
        return suffix

    @abstractmethod
    def write(self, root: Path, splits: Mapping[str, Annotations], held_out: Set[str]) -> None:
        """The splits have one class list, and images that lie in `image_folder` under stems that differ.

        `held_out` has the paths of the images to validate on, if the target needs some and no split is for that.
        """


def roles(splits: Iterable[str]) -> tuple[list[str], str | None]:
    """The splits to train on, and the one to validate on."""
    spelt = {split.lower(): split for split in splits}
    val = next((spelt[word] for word in _VALIDATION if word in spelt), None)
    train = [spelt[word] for word in ("train", "training", "trainval") if word in spelt][:1]
    train = train or [split for word, split in spelt.items() if not word.startswith(("test", *_VALIDATION))]
    train = train or [split for split in spelt.values() if split != val]
    return (train, val) if train else (list(spelt.values()), None)


def home(split: str) -> Path:
    return Path() if split == "all" else Path(split)


class Coco(Target):
    name, holds = "coco", ("crowd", "difficult", "area", "classes", "fields")

    def class_name(self, name: str) -> str:
        return name

    def write(self, root: Path, splits: Mapping[str, Annotations], held_out: Set[str]) -> None:
        for split, labels in splits.items():
            if labels.image_ids.dtype.kind != "i":  # pycocotools takes text for a list of ids
                labels = replace(labels, image_ids=np.arange(1, len(labels) + 1))
            coco.write_labels(root / f"{'annotations' if split == 'all' else split}.json", labels, self.info)


class Dota(Target):
    name, holds = "dota", ("rotation", "difficult")

    def class_name(self, name: str) -> str:
        # Our reader takes spaces, but the development kit does not.
        return super().class_name("-".join(name.split()))

    def image_stem(self, stem: str) -> str:
        return re.sub(r"\s", "_", stem)  # it starts a line of results

    def write(self, root: Path, splits: Mapping[str, Annotations], held_out: Set[str]) -> None:
        for split, labels in splits.items():
            dota.write_labels(root / home(split), labels)


class Voc(Target):
    name, holds = "voc", ("difficult",)

    def image_folder(self, split: str) -> Path:
        return Path("JPEGImages")

    def image_stem(self, stem: str) -> str:
        return re.sub(r"[\s#]", "_", stem)  # in a list, either would end the name

    def image_suffix(self, suffix: str) -> str:
        # Tools open JPEGImages/NAME.jpg whatever <filename> says, and decode it by its content.
        return ".jpg"

    def write(self, root: Path, splits: Mapping[str, Annotations], held_out: Set[str]) -> None:
        for split, labels in splits.items():
            paths, boxes = [Path(path) for path in labels.paths.tolist()], np.concatenate(labels.bounds, 1)
            for image, path in enumerate(paths):
                write_text(root / "Annotations" / f"{path.stem}.xml", self._xml(labels, image, boxes))
            write_text(root / "ImageSets/Main" / f"{split}.txt", "".join(f"{path.stem}\n" for path in paths))

    def _xml(self, labels: Annotations, image: int, boxes: np.ndarray) -> str:
        def add(parent: ElementTree.Element, **values: object) -> None:
            for tag, value in values.items():
                ElementTree.SubElement(parent, tag).text = str(value)

        root, own = ElementTree.Element("annotation"), labels.objects_of(image)
        add(root, folder="JPEGImages", filename=Path(labels.paths[image]).name)
        add(ElementTree.SubElement(root, "size"), width=labels.sizes[image, 0], height=labels.sizes[image, 1], depth=3)
        add(root, segmented=0)
        for label, difficult, box in zip(labels.labels[own], labels.difficult[own], boxes[own].tolist(), strict=True):
            entry = ElementTree.SubElement(root, "object")
            add(entry, name=labels.classes[label], pose="Unspecified", truncated=0, difficult=int(difficult))
            x1, y1, x2, y2 = (f"{round(edge, 3) + 0.0:.13g}" for edge in box)
            add(ElementTree.SubElement(entry, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
        ElementTree.indent(root)
        return ElementTree.tostring(root, "unicode") + "\n"
