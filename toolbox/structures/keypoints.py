"""Keypoints, as a field."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import cv2
import numpy as np

from toolbox.deferred import Tensor, torch
from toolbox.errors import first_few
from toolbox.registry import FIELDS
from toolbox.structures.fields import Colour, Points
from toolbox.structures.skeleton import Skeleton, coco_places

SLACK = 1  # pixels past an image's edge
SHOWN_FROM = 0.2  # a score
DIAMOND = np.array([[-3, 0], [0, -3], [3, 0], [0, 3]])


@FIELDS.register_module(name="keypoints")
class Keypoints(Points):
    """`values` [N, K, 3] are x, y and a score or, in labels, COCO's flag: 0 not labelled, 1 hidden, 2 visible.

    An object whose labels do not speak of keypoints has NaN.
    """

    on_request = True

    def __init__(self, values: Tensor, skeleton: Skeleton | None = None) -> None:
        self.values, self.skeleton = values, skeleton or Skeleton.numbered(values.shape[1])

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        skeleton = Skeleton.of_all(part.skeleton for part in parts)
        return cls(torch.cat([part._by_name(skeleton) for part in parts]), skeleton)

    def about(self) -> dict[str, Any]:
        stated = asdict(self.skeleton) | {"edges": map(list, self.skeleton.edges)}
        return {key: list(values) for key, values in stated.items()}

    def arranged(self, about: Mapping[str, Any]) -> Self:
        """As a model has them that learnt those of `about`. Where either side has only numbers, by position."""
        skeleton, own = Skeleton(**about), self.skeleton
        shared, unnamed = set(own.names) & set(skeleton.names), own.names == Skeleton.numbered(len(own.names)).names
        if (own.is_numbered or skeleton.is_numbered) and len(own.names) == len(skeleton.names):
            return type(self)(self.values, own if own.sigmas else skeleton)
        if own.names and (unnamed or not shared):
            raise ValueError(
                f"its {len(own.names)} keypoints ({first_few(own.names, 3)}) are not the model's"
                f" {len(skeleton.names)} ({first_few(skeleton.names, 3)})"
            )
        return type(self)(self._by_name(skeleton), own if list(own.names) == about["names"] else skeleton)

    def _by_name(self, skeleton: Skeleton) -> Tensor:
        if (names := list(self.skeleton.names)) == list(skeleton.names):
            return self.values
        absent = self.values.new_zeros(len(self), 1, 3).masked_fill(~torch.tensor(self.labelled)[:, None, None], np.nan)
        places = [names.index(name) if name in names else -1 for name in skeleton.names]
        return torch.cat([self.values, absent], 1)[:, places]

    def transformed(self, matrix: Tensor, size: tuple[int, int]) -> Self:
        """A point that leaves the image is no longer labelled, and a mirror swaps left and right."""
        places, flags = super().transformed(matrix, size).values.split([2, 1], 2)
        outside = ((places < -SLACK) | (places > places.new_tensor(size) + SLACK)).any(2, keepdim=True)
        values = torch.cat([places, flags.masked_fill(outside & (min(size) > 0), 0)], 2)
        mirror = self.skeleton.mirror() if matrix[:2, :2].det() < 0 else None
        return self.like(values if mirror is None else values[:, mirror])

    def merged(self, views: Sequence[np.ndarray]) -> Self:
        """Each point from the view that is surest of it."""
        values, points = super().merged(views).values, torch.arange(self.values.shape[1])
        for index, own in enumerate(views):
            if len(own) > 1:
                values[index] = self.values[own][self.values[own, :, 2].argmax(0), points]
        return self.like(values)

    @classmethod
    def from_output(cls, values: Tensor, boxes: Tensor, about: Mapping[str, Any]) -> Self:
        return cls(values, Skeleton(**about) if about else None)

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> Self:
        """Each object's triples, in a list or by name. Those with fewer than another lack the last ones."""
        named = [value for value in values if isinstance(value, Mapping)]
        names = sorted({name for value in named for name in value}, key=lambda name: (name.zfill(9), name))
        names = names if all(map(str.isdecimal, names)) else sorted(names)
        if places := coco_places(names):
            names = [name for _, name in sorted(zip(places, names, strict=True))]
        rows = [[v.get(name, (0, 0, 0)) for name in names] if isinstance(v, Mapping) else v for v in values]
        points = {index: np.array(row, float).reshape(-1, 3) for index, row in enumerate(rows) if row is not None}
        table = np.full((len(rows), max(map(len, points.values()), default=0), 3), np.nan)
        for index, own in points.items():
            if len(own):
                table[index] = 0
                table[index, : len(own)] = np.where(np.isfinite(own).all(1, keepdims=True), own, 0)
        return cls(torch.from_numpy(table), Skeleton(tuple(names)) if len(names) == table.shape[1] else None)

    def to_json(self) -> list[Any]:
        return self.values.detach().cpu().double().numpy().round(3).tolist()

    def columns(self, name: str, coco: bool) -> dict[str, list[Any]]:
        if not coco:
            return {name: self.to_json()}
        values = self.values.detach().cpu().double().nan_to_num().numpy().round(9)
        rows = [[int(v) if v.is_integer() else v for v in own.ravel().tolist()] for own in values]
        rows = [row if labelled else [] for row, labelled in zip(rows, self.labelled, strict=True)]
        return {name: rows, "num_keypoints": (values[..., 2] > 0).sum(1).tolist()}

    def draw(self, picture: np.ndarray, colours: Sequence[Colour]) -> None:
        """Each point has its own colour, and the edges that of the object."""
        radius, count = round(2 + max(picture.shape[:2]) / 400), self.values.shape[1]
        hues = cv2.applyColorMap(np.linspace(20, 235, max(count, 1)).astype(np.uint8)[:, None], cv2.COLORMAP_TURBO)
        for points, colour in zip(self._shown(), colours, strict=True):
            for a, b in self.skeleton.edges:
                if a in points and b in points:
                    cv2.line(picture, points[a], points[b], colour, max(radius // 2, 1), cv2.LINE_AA)
            for index, place in points.items():
                cv2.circle(picture, place, radius + 1, (255, 255, 255), cv2.FILLED, cv2.LINE_AA)
                cv2.circle(picture, place, radius, hues[index, 0].tolist(), cv2.FILLED, cv2.LINE_AA)

    def marks(self) -> list[list[np.ndarray]]:
        return [
            [DIAMOND + place for place in points.values()]
            + [np.array([points[a], points[b]]) for a, b in self.skeleton.edges if a in points and b in points]
            for points in self._shown()
        ]

    def _shown(self) -> list[dict[int, tuple[int, int]]]:
        return [
            {at: (int(x), int(y)) for at, (x, y, score) in enumerate(own) if score >= SHOWN_FROM and abs(x + y) < 1e6}
            for own in self.values.tolist()
        ]
