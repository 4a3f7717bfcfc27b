"""The implementations behind the rotated operators, and the choice among them."""

from typing import Protocol

import torch
from torch import Tensor

from toolbox.ops.backends import portable


class Backend(Protocol):
    """A module of kernels. Its inputs are already checked, on one device, and float32 or float64."""

    def pairwise_rotated_iou(self, a: Tensor, b: Tensor) -> Tensor:
        """``[G, 5]`` and ``[N, 5]`` give ``[G, N]``."""

    def rotated_survivors(self, boxes: Tensor, class_sizes: list[int], threshold: float) -> Tensor:
        """Which boxes NMS keeps, as a mask ``[N]``. Each class is one run of ``boxes``, best first."""

    def pool_rotated(
        self, features: Tensor, images: Tensor, boxes: Tensor, size: tuple[int, int], sampling_ratio: int
    ) -> Tensor:
        """RoIAlign of ``boxes [K, 5]``, in units where feature pixel ``i`` has its centre at ``i``."""


def select(device: torch.device) -> Backend:
    return portable
