"""YOLO's four kinds of labels, as targets of a conversion."""

from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import yaml

from toolbox.data.annotations import Annotations
from toolbox.data.formats.parsing import write_text
from toolbox.data.writers.targets import Target, home, roles


class Yolo(Target):
    name, needs_sizes, needs_validation, needs_opencv = "yolo", True, True, True
    holds: ClassVar[tuple[str, ...]] = ("classes",)

    def write(self, root: Path, splits: Mapping[str, Annotations], held_out: Set[str]) -> None:
        for split, labels in splits.items():
            numbers = [each.round(9) + 0.0 for each in self.numbers(labels)]
            for image, path in enumerate(labels.paths.tolist()):
                own = labels.objects_of(image)
                lines = (
                    " ".join([str(label), *(np.format_float_positional(each, trim="0") for each in points.flat)]) + "\n"
                    for label, points in zip(labels.labels[own], numbers[own], strict=True)
                )
                write_text(root / home(split) / "labels" / f"{Path(path).stem}.txt", "".join(lines))
        train, val = roles(splits)
        folders: dict[str, str | list[str]]
        if val is None:
            paths = [path for split in train for path in splits[split].paths.tolist()]
            # A lone image serves as both.
            parts = {"train": [p for p in paths if p not in held_out], "val": [p for p in paths if p in held_out]}
            for part, listed in parts.items():
                lines = (f"./{Path(path).relative_to(root).as_posix()}\n" for path in listed or paths)
                write_text(root / f"{part}.txt", "".join(lines))
            folders = {part: f"{part}.txt" for part in parts}
        else:
            several = [self.image_folder(split).as_posix() for split in train]
            folders = {"train": several if len(several) > 1 else several[0], "val": self.image_folder(val).as_posix()}
        others = [split for split in splits if split != val and [split] != train and split not in folders]
        folders |= {split: self.image_folder(split).as_posix() for split in others}
        first = next(iter(splits.values()))
        settings = {**folders, "names": dict(enumerate(first.classes)), **self.settings(first)}
        write_text(root / "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))

    def settings(self, labels: Annotations) -> dict[str, Any]:
        return {}

    def numbers(self, labels: Annotations) -> list[np.ndarray]:
        """What follows the class on each line."""
        return list(self.points(labels) / labels.sizes[labels.owners][:, None])

    def points(self, labels: Annotations) -> np.ndarray:
        """[M, K, 2] pixels: the pairs of numbers on each line."""
        low, high = labels.bounds
        return np.stack([(low + high) / 2, high - low], 1)


class YoloObb(Yolo):
    name, holds = "yolo-obb", ("rotation", "classes")

    def points(self, labels: Annotations) -> np.ndarray:
        return labels.corners


class YoloSeg(Yolo):
    name, holds, needs = "yolo-seg", ("mask", "classes"), "mask"

    def numbers(self, labels: Annotations) -> list[np.ndarray]:
        sizes = labels.sizes[labels.owners]
        masks = labels.fields["mask"].in_images(sizes).marks()
        outlines = [one_ring(rings or [corners]) for rings, corners in zip(masks, labels.corners, strict=True)]
        return [(outline / size).clip(0, 1) for outline, size in zip(outlines, sizes, strict=True)]


class YoloPose(Yolo):
    name, holds, needs = "yolo-pose", ("keypoints", "hidden points", "skeleton", "classes"), "keypoints"

    def numbers(self, labels: Annotations) -> list[np.ndarray]:
        points = labels.fields["keypoints"].values.nan_to_num().numpy()
        places = (points[..., :2] / labels.sizes[labels.owners][:, None]).clip(0, 1)
        points = np.concatenate([places, points[..., 2:]], 2) * (points[..., 2:] > 0)
        return [np.append(box, own) for box, own in zip(super().numbers(labels), points, strict=True)]

    def settings(self, labels: Annotations) -> dict[str, Any]:
        skeleton = labels.fields["keypoints"].skeleton
        names = {} if skeleton.is_numbered else {label: list(skeleton.names) for label in range(len(labels.classes))}
        stated = {"flip_idx": skeleton.mirror(), "kpt_names": names, "kpt_oks_sigmas": list(skeleton.sigmas)}
        return {"kpt_shape": [len(skeleton.names), 3]} | {key: value for key, value in stated.items() if value}


def one_ring(rings: list[np.ndarray]) -> np.ndarray:
    """Pieces and holes are joined by the shortest way there and back, which has no area."""
    from scipy.spatial import KDTree

    whole, *others = rings
    for ring in others:
        distances, nearest = KDTree(whole).query(ring)
        start = int(distances.argmin())
        whole = np.concatenate([whole[: nearest[start] + 1], ring[start:], ring[: start + 1], whole[nearest[start] :]])
    # Four corners would be read as a rotated box.
    return np.insert(whole, 1, whole[:2].mean(0), 0) if len(whole) == 4 else whole
