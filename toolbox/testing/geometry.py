"""Checks of assigners, coders and losses."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from toolbox.arguments import Spec
from toolbox.models.priors import MlvlPointGenerator
from toolbox.registry import ASSIGNERS, CODERS, LOSSES
from toolbox.structures import BoxType, Priors, Targets, box_type_named
from toolbox.testing.devices import check_devices
from toolbox.testing.examples import CLASSES, OBJECT_COUNTS, STRIDES, example_boxes, example_maps, example_targets
from toolbox.testing.rules import alike, expect, must_work, seeded

ROUND_TRIP_IOU = 0.99


class Predictions(NamedTuple):
    logits: Tensor  # [B, N, C]
    boxes: Tensor  # [B, N, D]


@seeded()
def check_assigner(spec: Spec, box_type: str = "horizontal") -> None:
    """Priors learn only real objects, whatever else is in the batch, and the assigner suits a GPU.

    Its `predictions` have `logits` [B, N, C] and decoded `boxes` [B, N, D].
    """
    name, kind, assigner = spec["type"], box_type_named(box_type), ASSIGNERS.build(spec)
    maps = example_maps([1] * len(STRIDES))
    priors = MlvlPointGenerator(STRIDES, kind)(maps)
    sizes = priors.points[:, 2:] * (1 + 3 * torch.rand(2, len(priors), 2))
    guesses = Predictions(torch.randn(2, len(priors), len(CLASSES)), kind.from_centres(priors.centres, sizes))

    for case, counts in OBJECT_COUNTS.items():
        subject, targets = f"{name}, on {case}", example_targets(counts, kind)
        given = [targets.boxes, priors.boxes, priors.points, *guesses]
        copies = [tensor.clone() for tensor in given]
        with must_work(f"{name} must assign {case}."):
            match = assigner(priors, targets, guesses)
            first = assigner(priors, targets.of_image(0), Predictions(*(each[:1] for each in guesses)))
        expect(all(map(torch.equal, given, copies)), f"{subject}: it changes its arguments in place.")
        _expect_assignment(match, targets, len(priors), subject)
        expect(match.positive.any() or not any(counts), f"{subject}: no prior is positive.")
        same = torch.equal(*(torch.where(each.positive, each.index, -1)[0] for each in (match, first)))
        expect(same, f"{subject}: an image's assignment depends on the rest of its batch.")

    def inputs(_: Any, device: str) -> tuple[Priors, Targets, Predictions]:
        moved = Priors(priors.boxes.to(device), priors.points.to(device), priors.levels.to(device), priors.counts)
        return moved, nine.to(device), Predictions(*(each.to(device) for each in guesses))

    def run(part: Any, given: Any) -> Any:
        match = part(*given)
        return match.index, match.positive, match.ignored

    nine = example_targets((9, 0), kind)
    check_devices(partial(ASSIGNERS.build, spec), inputs, run, name)


def _expect_assignment(match: Any, targets: Targets, priors: int, subject: str) -> None:
    for field, dtype in (("index", torch.long), ("positive", torch.bool), ("ignored", torch.bool)):
        values = getattr(match, field)
        expect(values.shape == (2, priors) and values.dtype == dtype, f"{subject}: {field} must be [B, N] of {dtype}.")
    in_range = (match.index >= 0) & (match.index < targets.valid.shape[1])
    expect(in_range.all(), f"{subject}: index must be a position among the objects, even for background.")
    real = match.gather(targets.valid)[match.positive]
    expect(real.all(), f"{subject}: a prior learns padding or an ignored object. Mind targets.valid.")
    expect(not (match.positive & match.ignored).any(), f"{subject}: a prior is both positive and ignored.")


@seeded()
def check_coder(spec: Spec) -> None:
    """Decoding undoes encoding, both broadcast, any code gives a finite box, and the coder suits a GPU."""
    name, kind = spec["type"], getattr(CODERS.lookup(spec), "box_type", None)
    expect(isinstance(kind, BoxType), f"{name} needs the class attribute box_type: HORIZONTAL or ROTATED.")
    assert kind is not None
    build = partial(CODERS.build, spec, box_type=kind)
    coder, boxes = build(), example_boxes(64, kind)
    expect(coder.reference in ("boxes", "points"), f"{name}: reference is 'boxes' or 'points'.")
    if coder.reference == "points":
        reference = torch.tensor([[50.0, 50, 8], [50, 50, 32]]).repeat(32, 1)
    else:
        reference = kind.from_centres(40 + 20 * torch.rand(64, 2), 20 + 40 * torch.rand(64, 2))

    with must_work(f"{name} must encode and decode."):
        codes = coder.encode(reference, boxes)
        expect(codes.shape == (64, coder.code_size), f"{name}: codes are {tuple(codes.shape)}, not [N, code_size].")
        worst = float(kind.overlaps(coder.decode(reference, codes), boxes, aligned=True).min())
    expect(worst >= ROUND_TRIP_IOU, f"{name}: a box comes back from its code with an IoU of {worst:.3f}.")
    with must_work(f"{name} must broadcast references [N, ...] against a batch [B, N, ...]."):
        batched = coder.encode(reference, torch.stack([boxes.flip(0), boxes]))
        same = alike(batched[1], codes) and alike(coder.decode(reference, batched)[1], coder.decode(reference, codes))
    expect(same, f"{name} gives other results for a batch [B, N, ...] than for its rows.")
    for scale in (0, 100):
        wild = (scale * torch.randn_like(codes)).requires_grad_()
        decoded = coder.decode(reference, wild)
        if decoded.requires_grad:
            decoded.sum().backward()
        finite = decoded.isfinite().all() and (wild.grad is None or wild.grad.isfinite().all())
        expect(finite, f"{name}: codes of size {scale} give boxes or gradients that are not finite. Clamp them.")

    def run(part: Any, given: Any) -> Any:
        return part.decode(given[0], part.encode(*given))

    check_devices(build, lambda _, device: (reference.to(device), boxes.to(device)), run, name)


@seeded()
def check_loss(spec: Spec, *arguments: Tensor, box_type: str = "horizontal") -> None:
    """A loss has a finite value for each row, falls along its gradient, takes no rows, and suits a GPU.

    `arguments` are an example call, the prediction first. Without them it gets what its `compares`
    asks for: boxes, or eight numbers a row with targets from 0 to 1, which pass for codes and for logits.
    """
    name, kind = spec["type"], box_type_named(box_type)
    build = partial(LOSSES.build, spec, box_type=kind)
    loss = build()
    if not arguments:
        compares = getattr(loss, "compares", "codes")
        codes, boxes = (torch.randn(16, 8), torch.rand(16, 8)), (example_boxes(16, kind), example_boxes(16, kind))
        choices = {"codes": codes, "boxes": boxes, "both": (*codes, *boxes)}
        expect(compares in choices, f"{name}: compares is 'codes', 'boxes' or 'both', not {compares!r}.")
        arguments = choices[compares]
    predicted, *rest = arguments

    predicted = predicted.detach().clone().requires_grad_()
    with must_work(f"{name} must take {len(arguments)} tensors."):
        values = loss(predicted, *rest)
    expect(values.shape[:1] == predicted.shape[:1], f"{name} must return a value for each row: the head reduces.")
    expect(values.isfinite().all(), f"{name} returns values that are not finite.")
    expect(values.requires_grad, f"{name} has no gradient.")
    (slope,) = torch.autograd.grad(values.sum(), predicted)
    expect(slope.isfinite().all() and slope.any(), f"{name}: the gradient is zero or not finite.")
    with must_work(f"{name} must take any number of rows, even none."), torch.no_grad():
        one, none = (loss(*(each[:rows] for each in arguments)) for rows in (1, 0))
        after = loss(predicted - 0.01 * slope / slope.abs().max(), *rest)
    expect(alike(one, values[:1]) and not none.numel(), f"{name}: a row's value depends on the other rows.")
    # A loss of "both" may take its value from the boxes and only its direction from the codes.
    expect(after.sum() < values.sum() or len(arguments) == 4, f"{name} does not fall along its gradient.")

    def inputs(_: Any, device: str) -> list[Tensor]:
        return [predicted.detach().to(device).requires_grad_(device == "meta"), *(each.to(device) for each in rest)]

    check_devices(build, inputs, lambda part, given: part(*given), name)
