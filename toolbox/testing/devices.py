"""Finds, without a GPU, what would fail or stall on one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from toolbox.errors import first_few
from toolbox.testing.rules import expect, must_work, tensors_in


def check_devices(
    build: Callable[[], Any], inputs: Callable[[Any, str], Any], run: Callable[[Any, Any], Any], subject: str
) -> None:
    """`run(part, inputs(part, device))` returns tensors, in any nesting. The part need not be a module."""
    part = build()
    rule = f"{subject} must make its tensors on its inputs' device, and never ask for their values."
    with must_work(rule), FakeTensorMode(allow_non_fake_inputs=True) as fake, torch.no_grad():
        if isinstance(part, nn.Module):
            _move_to_fake_cuda(part, fake)
        given = inputs(part, "cuda")
        run(part, given)  # a first call may fill a cache, as that of priors
        with _HostTensors() as host:
            results = tensors_in(run(part, given))
    expect(not host.operators, f"{subject} uses tensors on the CPU at every step, in {first_few(host.operators)}.")
    expect(all(result.is_cuda for result in results), f"{subject} returns a tensor that is left on the CPU.")

    part = build()
    # A meta tensor has no value that the host could ask for.
    with must_work(f"{subject} must not wait for the device, as item(), nonzero() and indexing by a mask do."):
        part = part.to("meta") if isinstance(part, nn.Module) else part
        if sums := [result.sum() for result in tensors_in(run(part, inputs(part, "meta"))) if result.requires_grad]:
            torch.stack(sums).sum().backward()


def _move_to_fake_cuda(module: nn.Module, fake: FakeTensorMode) -> None:
    """`Module.to` would want a real device."""
    for layer in module.modules():
        for name, tensor in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
            moved = fake.from_tensor(tensor.detach()).to("cuda")
            setattr(layer, name, nn.Parameter(moved, False) if isinstance(tensor, nn.Parameter) else moved)


class _HostTensors(TorchDispatchMode):
    """Notes each operator that is given tensors on the CPU, other than plain numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: set[str] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        on_host = any(tensor.is_cpu and tensor.ndim for tensor in tensors_in((args, kwargs)))
        if on_host and operator is not torch.ops.prim.device.default:
            self.operators.add(str(operator))
        return operator(*args, **(kwargs or {}))
