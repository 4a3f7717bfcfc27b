"""The two box types. Boxes are plain tensors, and a `BoxType` knows what their columns mean."""

from abc import ABC, abstractmethod

import numpy as np

from toolbox import ops
from toolbox.deferred import Tensor, torch
from toolbox.errors import did_you_mean


class BoxType(ABC):
    """Geometry for one kind of box. Leading dimensions broadcast unless a method says otherwise."""

    name: str
    dim: int

    @abstractmethod
    def overlaps(self, a: Tensor, b: Tensor, aligned: bool = False) -> Tensor:
        """IoU of every pair, [G, D] x [N, D] -> [G, N]. When `aligned`, row by row and differentiable."""

    @abstractmethod
    def nms(self, boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None) -> Tensor:
        """Indices of the boxes that survive, best first."""

    @abstractmethod
    def corners(self, boxes: Tensor) -> Tensor:
        """[..., D] -> [..., 4, 2], clockwise on screen."""

    @abstractmethod
    def from_corners(self, corners: Tensor) -> Tensor:
        """[..., K, 2] -> [..., D]: the smallest box of this type around the points."""

    @abstractmethod
    def from_centres(self, centres: Tensor, sizes: Tensor) -> Tensor:
        """Upright boxes from [..., 2] centres and [..., 2] widths and heights."""

    @abstractmethod
    def centres(self, boxes: Tensor) -> Tensor:
        """[..., 2]"""

    @abstractmethod
    def sizes(self, boxes: Tensor) -> Tensor:
        """[..., 2]: width and height along the box's own axes."""

    @abstractmethod
    def offsets(self, boxes: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """How far `points` [..., 2] lie from the centres, along each box's width and along its height."""

    @abstractmethod
    def clip(self, boxes: Tensor, size: tuple[int, int]) -> Tensor:
        """Fit boxes to an image of `size` (width, height), as far as the type allows."""

    def __reduce__(self) -> str:
        """Types are compared by identity, so a copy of a model or a dataset must keep the same one."""
        return self.name.upper()

    def areas(self, boxes: Tensor) -> Tensor:
        return self.sizes(boxes).prod(-1)

    def contains(self, boxes: Tensor, points: Tensor) -> Tensor:
        """Whether `points` [..., 2] lie strictly inside the boxes."""
        along, across = self.offsets(boxes, points)
        half = self.sizes(boxes) / 2
        return (along.abs() < half[..., 0]) & (across.abs() < half[..., 1])

    def enclosing(self, boxes: Tensor) -> Tensor:
        """[..., 4]: the horizontal boxes around these."""
        return HORIZONTAL.from_corners(self.corners(boxes))

    def convert(self, boxes: Tensor) -> Tensor:
        """Boxes of either type as boxes of this one. A rotated box becomes the horizontal one around it."""
        source = box_type_of(boxes)
        if source is self:
            return boxes
        extents = source.enclosing(boxes)
        return self.from_centres(HORIZONTAL.centres(extents), HORIZONTAL.sizes(extents))

    def transform(self, boxes: Tensor, matrix: Tensor) -> Tensor:
        """The boxes around the corners after an affine 3 x 3 `matrix` has moved them."""
        moved = self.corners(boxes.double()) @ matrix[:2, :2].T.double() + matrix[:2, 2]
        return self.from_corners(moved).to(boxes.dtype)


class HorizontalBoxes(BoxType):
    """x1, y1, x2, y2 in pixels."""

    name = "horizontal"
    dim = 4

    def overlaps(self, a: Tensor, b: Tensor, aligned: bool = False) -> Tensor:
        return ops.box_iou(a, b, aligned)

    def nms(self, boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None) -> Tensor:
        return ops.nms(boxes, scores, iou_threshold, labels)

    def corners(self, boxes: Tensor) -> Tensor:
        x1, y1, x2, y2 = boxes.unbind(-1)
        return torch.stack([x1, y1, x2, y1, x2, y2, x1, y2], -1).unflatten(-1, (4, 2))

    def from_corners(self, corners: Tensor) -> Tensor:
        return torch.cat([corners.amin(-2), corners.amax(-2)], -1)

    def from_centres(self, centres: Tensor, sizes: Tensor) -> Tensor:
        return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)

    def centres(self, boxes: Tensor) -> Tensor:
        return (boxes[..., :2] + boxes[..., 2:]) / 2

    def sizes(self, boxes: Tensor) -> Tensor:
        return boxes[..., 2:] - boxes[..., :2]

    def offsets(self, boxes: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        centres = self.centres(boxes)
        return points[..., 0] - centres[..., 0], points[..., 1] - centres[..., 1]

    def clip(self, boxes: Tensor, size: tuple[int, int]) -> Tensor:
        return torch.stack(
            [side.clamp(0, limit) for side, limit in zip(boxes.unbind(-1), (*size, *size), strict=True)], -1
        )


class RotatedBoxes(BoxType):
    """cx, cy, w, h in pixels, and an angle in radians that is positive clockwise on screen."""

    name = "rotated"
    dim = 5

    def overlaps(self, a: Tensor, b: Tensor, aligned: bool = False) -> Tensor:
        return ops.box_iou_rotated(a, b, aligned)

    def nms(self, boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None) -> Tensor:
        return ops.nms_rotated(boxes, scores, iou_threshold, labels)

    def corners(self, boxes: Tensor) -> Tensor:
        return ops.rbox_to_polygon(boxes)

    def from_corners(self, corners: Tensor) -> Tensor:
        return ops.polygon_to_rbox(corners)

    def from_centres(self, centres: Tensor, sizes: Tensor) -> Tensor:
        centres, sizes = torch.broadcast_tensors(centres, sizes)
        return torch.cat([centres, sizes, torch.zeros_like(sizes[..., :1])], -1)

    def centres(self, boxes: Tensor) -> Tensor:
        return boxes[..., :2]

    def sizes(self, boxes: Tensor) -> Tensor:
        return boxes[..., 2:4]

    def offsets(self, boxes: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        dx, dy = points[..., 0] - boxes[..., 0], points[..., 1] - boxes[..., 1]
        cos, sin = boxes[..., 4].cos(), boxes[..., 4].sin()
        return dx * cos + dy * sin, dy * cos - dx * sin

    def clip(self, boxes: Tensor, size: tuple[int, int]) -> Tensor:
        # Clamping the corners would turn the box, so it may overhang the image.
        return ops.canonical_rbox(boxes)


HORIZONTAL = HorizontalBoxes()
ROTATED = RotatedBoxes()


def box_type_named(name: str) -> BoxType:
    types = {box_type.name: box_type for box_type in (HORIZONTAL, ROTATED)}
    if name not in types:
        raise ValueError(f"box_type is 'horizontal' or 'rotated', not {name!r}.{did_you_mean(name, types)}")
    return types[name]


def box_type_of(boxes: Tensor | np.ndarray) -> BoxType:
    return ROTATED if boxes.shape[-1] == ROTATED.dim else HORIZONTAL
