"""What every operator asks of its arguments: the right shape, one device and enough precision."""

import torch
from torch import Tensor


def check_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """Raise unless ``tensor`` fits ``shape``, where a letter is any size and a leading "..." any sizes."""
    open_ended = shape[0] == "..."
    wanted = shape[1:] if open_ended else shape
    found = tensor.shape[-len(wanted) :] if open_ended else tensor.shape
    if len(found) != len(wanted) or any(
        not isinstance(want, str) and size != want for size, want in zip(found, wanted, strict=True)
    ):
        raise ValueError(f"{name} must have shape [{', '.join(map(str, shape))}], not {list(tensor.shape)}.")


def check_one_device(**tensors: Tensor | None) -> None:
    devices = {name: tensor.device for name, tensor in tensors.items() if tensor is not None}
    if len(set(devices.values())) > 1:
        places = ", ".join(f"{name} on {device}" for name, device in devices.items())
        raise ValueError(f"Tensors must be on one device, but found {places}.")


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any input is, else float32: the area of a 300-pixel square overflows float16."""
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32
