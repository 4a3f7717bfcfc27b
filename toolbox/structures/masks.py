"""Instance masks, as a field."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import cv2
import numpy as np

from toolbox.deferred import Device, Tensor, torch
from toolbox.registry import FIELDS
from toolbox.structures.boxes import box_type_of
from toolbox.structures.fields import Colour, Field
from toolbox.structures.mask import Mask
from toolbox.structures.regions import Grid, translation

TARGET_SIDE = 56
OPACITY = 0.35


@FIELDS.register_module(name="mask")
class Masks(Field):
    """Each object's pixels. `values` is an array of `Mask`, with None where an object has no label.

    To a network, a mask is a square grid on its box: columns along the box's width, and rows along its height.
    """

    values: Any
    on_request = True
    in_windows = False
    """Whether they were joined from tiles, of an image that may be too large for COCO's run lengths."""

    def __init__(self, values: Sequence[Mask | None] | np.ndarray) -> None:
        self.values = _objects(values)

    def __getitem__(self, index: Any) -> Self:
        return self.like(self.values[index.cpu().numpy() if hasattr(index, "cpu") else index])

    def to(self, device: Device) -> Self:
        return self

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        return parts[0].like(np.concatenate([part.values for part in parts]))

    @property
    def labelled(self) -> np.ndarray:
        return np.array([mask is not None for mask in self.values], bool)

    def transformed(self, matrix: Tensor, size: tuple[int, int]) -> Self:
        move, known = matrix.numpy(), (int(size[0]), int(size[1])) if min(size) > 0 else None
        return self.like(_objects([mask and mask.moved(move, known or mask.size) for mask in self.values]))

    def in_images(self, sizes: np.ndarray) -> Self:
        """Told the size [N, 2] of each one's image, where that is known."""
        told = zip(self.values, map(tuple, sizes.tolist()), strict=True)
        return self.like(_objects([replace(mask, size=size) if mask and min(size) else mask for mask, size in told]))

    def merged(self, views: Sequence[np.ndarray]) -> Self:
        def union(masks: np.ndarray) -> Mask:
            return Mask(tuple(region for mask in masks for region in mask.regions), masks[0].size)

        merged = self.like(_objects([union(self.values[own]) for own in views]))
        merged.in_windows = True
        return merged

    def target(self, boxes: Tensor) -> Tensor:
        grids = np.full((len(self), TARGET_SIDE, TARGET_SIDE), np.nan, np.float32)
        for grid, mask, frame in zip(grids, self.values, _frames(boxes, TARGET_SIDE), strict=True):
            if mask is not None and np.linalg.det(frame):
                grid[:] = mask.painted(np.linalg.inv(frame), grid.shape)
        return torch.from_numpy(grids)

    @classmethod
    def from_output(cls, values: Tensor, boxes: Tensor, about: Mapping[str, Any]) -> Self:
        grids = (255 * values.detach().float()).round().byte().cpu().numpy()
        frames = _frames(boxes, grids.shape[1])
        return cls([Mask((Grid(grid, frame),)) for grid, frame in zip(grids, frames, strict=True)])

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> Self:
        return cls([value if isinstance(value, Mask) else Mask.from_coco(value) for value in values])

    def to_json(self) -> list[Any]:
        if self.in_windows:
            return [[ring.round(3).tolist() for ring in mask.outline()] for mask in self.values]
        return [mask and mask.to_rle() for mask in self.values]

    def columns(self, name: str, coco: bool) -> dict[str, list[Any]]:
        if coco:
            return {"segmentation": [[] if mask is None else mask.to_coco() for mask in self.values]}
        return {"outline" if self.in_windows else name: self.to_json()}

    def same(self, other: Self) -> Tensor:
        def alike(a: Mask, b: Mask) -> bool:
            left, top, right, bottom = a.window
            theirs = b.painted(translation(-left, -top), (right - left, bottom - top))
            return int(np.count_nonzero(a.crop() != theirs)) <= 2 + 0.02 * theirs.size

        return torch.tensor(list(map(alike, self.values, other.values)), dtype=torch.bool)

    def draw(self, picture: np.ndarray, colours: Sequence[Colour]) -> None:
        """The largest first, so that it hides no other."""
        shown = [(mask.window, mask, colour) for mask, colour in zip(self.values, colours, strict=True) if mask]
        shown.sort(key=lambda each: (each[0][0] - each[0][2]) * (each[0][3] - each[0][1]))
        for (left, top, right, bottom), mask, colour in shown:
            part = picture[top:bottom, left:right]
            if (inside := mask.painted(translation(-left, -top), part.shape[1::-1])).any():
                part[inside] = part[inside] * np.float32(1 - OPACITY) + OPACITY * np.array(colour, np.float32)
                edges = cv2.findContours(inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
                cv2.drawContours(picture, edges, -1, colour, 1, cv2.LINE_AA, offset=(left, top))

    def marks(self) -> list[list[np.ndarray]]:
        return [mask.outline() if mask else [] for mask in self.values]


def _objects(masks: Sequence[Mask | None] | np.ndarray) -> np.ndarray:
    """`np.array` would turn each into its pixels."""
    return np.fromiter(masks, object, len(masks))


def _frames(boxes: Tensor, cells: int) -> np.ndarray:
    """[N, 3, 3]: from a grid of `cells` a side on each box to the image."""
    first, second, _, last = box_type_of(boxes).corners(boxes.detach().cpu().double()).numpy().swapaxes(0, 1)
    frames = np.tile(np.eye(3), (len(first), 1, 1))
    frames[:, :2] = np.stack([(second - first) / cells, (last - first) / cells, first], 2)
    return frames
