"""The interface of a coder."""

import math
from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor

from toolbox.structures import BoxType


class Coder(ABC):
    """`decode(reference, encode(reference, boxes))` covers the same ground as `boxes`. Both broadcast."""

    box_type: BoxType
    code_size: int
    reference: Literal["boxes", "points", "cells"]
    """What codes are relative to: boxes [..., D], or points [..., 3] as x, y and stride.

    Cells are [..., 5]: x, y, the side of the square that a centre may lie in, and an anchor's width and height.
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


def to_screen_axes(along: Tensor, across: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """An offset in a rotated box's own axes, as x and y. The inverse of `BoxType.offsets`."""
    cos, sin = angle.cos(), angle.sin()
    return along * cos - across * sin, along * sin + across * cos
