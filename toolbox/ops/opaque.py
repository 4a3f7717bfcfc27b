"""Kernels as registered operators, each of which is one step to torch.compile and to fake tensors."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])


def operator(fake: Callable[..., Any]) -> Callable[[F], F]:
    """For a function without gradients. `fake` gives an empty result of the right shape.

    `torch.library.custom_op` would import the compiler at its first call, which takes over a second.
    """

    def register(function: F) -> F:
        name = function.__name__.lstrip("_")
        torch.library.define(f"toolbox::{name}", torch.library.infer_schema(function, mutates_args=()))
        torch.library.impl(f"toolbox::{name}", "default", function)
        torch.library.register_fake(f"toolbox::{name}", fake)
        return getattr(torch.ops.toolbox, name).default

    return register
