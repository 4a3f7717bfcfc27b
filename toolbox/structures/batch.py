"""What a data loader hands to a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar

from toolbox.deferred import Device, Tensor, torch


class BatchTargets(Protocol):
    """A batch's labels, in the form that its task's model takes."""

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """A copy with `function` applied to each tensor that belongs on the model's device."""


T = TypeVar("T", bound=BatchTargets | None)


def sent_to(device: Device, values: Tensor) -> Tensor:
    """Without waiting, where that is safe. MPS would read the host's tensor later, when it may have been freed."""
    return values.to(device, non_blocking=torch.device(device).type == "cuda")


@dataclass(frozen=True)
class Batch(Generic[T]):
    inputs: Tensor  # [B, H, W, 3] uint8 RGB, or a model's own bands in float32, padded at the right and bottom
    sizes: Tensor  # [B, 2]: width and height before padding
    targets: T  # None for images that have no labels
    matrices: Tensor  # [B, 3, 3], on the host: from each original image to its input
    original_sizes: list[tuple[int, int]]

    def __len__(self) -> int:
        return len(self.original_sizes)

    def to(self, device: Device) -> "Batch":
        return self._map(lambda values: sent_to(device, values))

    def pin_memory(self) -> "Batch":
        return self._map(torch.Tensor.pin_memory)

    def share_memory(self) -> None:
        self._map(torch.Tensor.share_memory_).matrices.share_memory_()

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        targets: Any = None if self.targets is None else self.targets.map(function)
        return replace(self, inputs=function(self.inputs), sizes=function(self.sizes), targets=targets)
