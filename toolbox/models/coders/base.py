"""The interface of a coder."""

import math
from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor

from toolbox.structures import BoxType

AngleVersion = Literal["oc", "le90", "le135"]
"""Angles from -90 to 0, from -90 to 90, or from -45 to 135 degrees."""


class Coder(ABC):
    """`decode(reference, encode(reference, boxes))` covers the same ground as `boxes`. Both broadcast."""

    box_type: BoxType
    code_size: int
    reference: Literal["boxes", "points", "cells", "framed"]
    """What codes are relative to: boxes [..., D], or points [..., 3] as x, y and stride.

    Cells are [..., 5]: x, y, the side of the square that a centre may lie in, and an anchor's width and height.
    Framed boxes are [..., D + 2], with their image's width and height last.
    """

    @abstractmethod
    def encode(self, reference: Tensor, boxes: Tensor) -> Tensor:
        """[..., code_size]"""

    @abstractmethod
    def decode(self, reference: Tensor, codes: Tensor) -> Tensor:
        """[..., D]"""


def turned_towards(boxes: Tensor, angle: Tensor | float) -> Tensor:
    """The same rotated boxes, written with the angle that lies within 45 degrees of `angle`."""
    x, y, width, height, own = boxes.unbind(-1)
    quarter_turns = ((own - angle) / (math.pi / 2) + 0.5).floor()
    swap = quarter_turns % 2 == 1
    sides = torch.where(swap, height, width), torch.where(swap, width, height)
    return torch.stack(torch.broadcast_tensors(x, y, *sides, own - quarter_turns * (math.pi / 2)), -1)


def written_as(boxes: Tensor, version: AngleVersion) -> Tensor:
    """The same rotated boxes in one of MMRotate's conventions. The last two have the longer side as the width."""
    if version == "oc":
        return turned_towards(boxes, -math.pi / 4)
    x, y, width, height, angle = boxes.unbind(-1)
    angle = wrapped(torch.where(width > height, angle, angle + math.pi / 2), version)
    return torch.stack([x, y, width.maximum(height), width.minimum(height), angle], -1)


def wrapped(angle: Tensor, version: AngleVersion) -> Tensor:
    """Moved by half turns into the convention's range. In "oc", where that would not do, it stays."""
    lowest = -math.pi / 4 if version == "le135" else -math.pi / 2
    return angle if version == "oc" else (angle - lowest) % math.pi + lowest


def to_screen_axes(along: Tensor, across: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """An offset in a rotated box's own axes, as x and y. The inverse of `BoxType.offsets`."""
    cos, sin = angle.cos(), angle.sin()
    return along * cos - across * sin, along * sin + across * cos
