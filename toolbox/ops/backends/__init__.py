"""The implementations behind the rotated operators, and the choice among them."""

import functools
import importlib.util
import warnings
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
    """The fastest backend for ``device``. numba and Triton are slow to import, so they wait until here."""
    if device.type == "cpu":
        from toolbox.ops.backends import cpu

        return cpu
    if device.type == "cuda" and _triton_runs_on(device):
        from toolbox.ops.backends import cuda

        return cuda
    return portable


@functools.cache
def _triton_runs_on(device: torch.device) -> bool:
    if importlib.util.find_spec("triton") is None or not torch.cuda.is_available():
        return False
    if torch.cuda.get_device_capability(device) < (7, 0):
        return False
    try:
        from toolbox.ops.backends import cuda

        box = torch.ones(1, 5, dtype=torch.float32, device=device)
        cuda.pairwise_rotated_iou(box, box)
    # Triton builds its launcher with the system's C compiler, which slim containers lack.
    except Exception as error:
        warnings.warn(f"Triton cannot run here, so rotated boxes use plain torch: {error}", stacklevel=2)
        return False
    return True
