"""Rules that several kinds of part share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from toolbox.errors import first_few, one_line


def expect(condition: object, message: str) -> None:
    """An `assert` that `python -O` leaves in."""
    if not condition:
        raise AssertionError(message)


@contextmanager
def must_work(rule: str) -> Iterator[None]:
    """Reports an exception as a breach of `rule`."""
    try:
        yield
    except AssertionError:
        raise
    except Exception as error:
        raise AssertionError(f"{rule} It raised {type(error).__name__}: {one_line(error)}.") from error


@contextmanager
def seeded() -> Iterator[None]:
    """The same verdict on every run, and the caller's random numbers left as they were. Also a decorator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def alike(a: Tensor, b: Tensor) -> bool:
    """Equal, but for the order in which floats were summed."""
    return a.shape == b.shape and torch.allclose(a.float(), b.float(), rtol=1e-3, atol=1e-4)


def expect_gradients(module: nn.Module, subject: str) -> None:
    trainable = {name: p.grad for name, p in module.named_parameters() if p.requires_grad}
    unused = [name for name, grad in trainable.items() if grad is None]
    expect(not unused, f"{subject}: {first_few(unused)} got no gradient, which stops distributed training.")
    broken = [name for name, grad in trainable.items() if grad is not None and not grad.isfinite().all()]
    expect(not broken, f"{subject}: the gradient of {first_few(broken)} is not finite.")


def expect_losses(losses: Mapping[str, Tensor], has_objects: bool, subject: str) -> Tensor:
    """Returns what would be minimised."""
    expect(isinstance(losses, Mapping), f"{subject}: the losses must be a dict, not a {type(losses).__name__}.")
    terms = {name: value for name, value in losses.items() if "loss" in name}
    expect(terms, f"{subject}: only terms with 'loss' in their names are minimised, and there is none.")
    for name, value in terms.items():
        expect(isinstance(value, Tensor) and not value.ndim, f"{subject}: {name} must be a tensor of one number.")
        number = float(value.detach())
        expect(value.isfinite(), f"{subject}: {name} is {number}.")
        if "box" in name:
            expect(number > 0 or not has_objects, f"{subject}: {name} is {number}, so boxes are not learned.")
            expect(number == 0 or has_objects, f"{subject}: {name} is {number}, although there is no box to learn.")
    total = torch.stack(list(terms.values())).sum()
    expect(total > 0, f"{subject}: the losses add up to {float(total.detach())}, so nothing is learned.")
    return total
