import copy
import math

import pytest
import torch
from torch import nn

from toolbox.arguments import with_places
from toolbox.engine.optim import build_optim_wrapper, build_schedulers, schedule_in_iterations
from toolbox.errors import InputError


def network():
    torch.manual_seed(0)
    return nn.ModuleDict({"backbone": nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2)), "head": nn.Linear(2, 1)})


def wrapper(model, **settings):
    return build_optim_wrapper(with_places({"optimizer": {"type": "SGD", "lr": 1.0}, **settings}), model)


def loss_of(model):
    return model["head"](model["backbone"](torch.tensor([[1.0, -2], [3, 0.5]]))).float().square().sum()


def changes(model, optimizer, gradients, loss=None):
    """How far one step moves each parameter, given a gradient for some and zero for the rest."""
    before = copy.deepcopy(model.state_dict())
    for name, parameter in model.named_parameters():
        parameter.grad = torch.tensor(gradients.get(name, 0.0)).expand_as(parameter).clone()
    optimizer.step(loss)
    return {name: (before[name] - value).flatten().tolist() for name, value in model.state_dict().items()}


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "SGD"},
        {"type": "SGD", "momentum": 0.9, "nesterov": True},
        {"type": "Adam"},
        {"type": "AdamW", "weight_decay": 0.1},
        {"type": "RMSprop", "momentum": 0.5},
    ],
    ids=str,
)
def test_each_optimizer_steps_as_torchs_does_across_a_save_and_a_load(spec):
    ours, theirs = network(), network()
    spec = {"lr": 0.01, **spec}
    optimizer = wrapper(ours, optimizer=spec)
    reference = getattr(torch.optim, spec["type"])(
        theirs.parameters(), **{k: v for k, v in spec.items() if k != "type"}
    )
    for _ in range(4):
        optimizer.update_params(loss_of(ours))
        state, optimizer = optimizer.state_dict(), wrapper(ours, optimizer=spec)
        optimizer.load_state_dict(state)
        loss_of(theirs).backward()
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours["head"].state_dict(), theirs["head"].state_dict(), atol=1e-4, rtol=1e-4)


def test_multipliers_compose():
    model = network()
    rules = {
        "bias_lr_mult": 2,
        "bias_grad_mult": 3,
        "norm_lr_mult": 5,
        "custom_keys": {"backbone": {"lr_mult": 0.1}, "backbone.0": {"grad_mult": 7}},
    }
    moved = changes(model, wrapper(model, paramwise_cfg=rules), dict.fromkeys(model.state_dict(), 1.0))
    assert {name: change[0] for name, change in moved.items()} == pytest.approx(
        {
            "backbone.0.weight": 0.1 * 7,
            "backbone.0.bias": 0.1 * 7 * 2 * 3,
            "backbone.1.weight": 0.1 * 5,
            "backbone.1.bias": 0.1 * 5,
            "head.weight": 1,
            "head.bias": 2 * 3,
        }
    )


def test_decay_multipliers_compose_and_give_the_logged_term():
    model = network()
    for parameter in model.parameters():
        nn.init.constant_(parameter, 2)
    rules = {"bias_decay_mult": 0.5, "norm_decay_mult": 0, "custom_keys": {"head": {"decay_mult": 3}}}
    optimizer = wrapper(model, optimizer={"type": "SGD", "lr": 1.0, "weight_decay": 0.1}, paramwise_cfg=rules)
    assert optimizer.weight_decay_term() == pytest.approx(0.1 / 2 * 4 * (4 + 2 * 0.5 + 2 * 3 + 1.5))
    assert [change[0] for change in changes(model, optimizer, {}).values()] == pytest.approx([0.2, 0.1, 0, 0, 0.6, 0.3])


@pytest.mark.parametrize(
    ("clip", "weight", "bias"),
    [
        ({"max_norm": 6.5}, [1.5, 2], [6]),
        ({"type": "tensor_norm", "max_norm": 6}, [3, 4], [6]),
        ({"type": "value", "clip_value": 3.5}, [3, 3.5], [3.5]),
    ],
)
def test_clipping_on_paper(clip, weight, bias):
    model = network()
    optimizer = wrapper(model, clip_grad=clip)
    moved = changes(model, optimizer, {"head.weight": [3.0, 4.0], "head.bias": 12.0})
    assert moved["head.weight"] + moved["head.bias"] == pytest.approx(weight + bias, abs=1e-5)
    assert optimizer.grad_norm == 13


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_after_a_non_finite_loss_no_step_reaches_the_weights(dtype):
    model = network()
    optimizer = wrapper(model, dtype=dtype)
    optimizer.backward(loss_of(model))
    for loss in (math.nan, 1.0):
        assert changes(model, optimizer, {"head.bias": 65536.0}, torch.tensor(loss))["head.bias"] == [0]
        assert optimizer.faulted


def test_a_step_that_the_loss_scaler_skips_is_no_fault():
    model = network()
    optimizer = wrapper(model, dtype="float16", optimizer={"type": "SGD", "lr": 1.0, "momentum": 0.9})
    optimizer.backward(loss_of(model))
    assert changes(model, optimizer, {"head.bias": math.inf}, torch.ones(()))["head.bias"] == [0]
    assert not optimizer.faulted
    assert changes(model, optimizer, {"head.bias": 32768.0}, torch.ones(()))["head.bias"] == pytest.approx([1])


def test_mixed_precision_works_on_a_cpu_but_is_not_its_default():
    for settings, expected in (
        ({}, torch.float32),
        ({"type": "AmpOptimWrapper", "dtype": "bfloat16"}, torch.bfloat16),
    ):
        model = network()
        with wrapper(model, **settings).optim_context(model):
            assert model["head"](torch.ones(2)).dtype == expected


def rates(schedulers, train_cfg=None, stretch_to=None, start=0, load_from=None):
    """The learning rate of every step, with 2 images in a batch and 2 batches in an epoch."""
    config = {
        "train_cfg": train_cfg or {"max_iters": 8},
        "param_scheduler": schedulers,
        "global_batch_size": 2,
    }
    config = schedule_in_iterations(with_places(config), 2, stretch_to) | {"load_from": load_from}
    optimizer = wrapper(model := network(), paramwise_cfg={"bias_lr_mult": 2})
    built = build_schedulers(config, optimizer, start)
    found = []
    for _ in range(start, config["train_cfg"]["max_iters"]):
        found.append(optimizer.lr)
        assert optimizer.param_groups[1]["lr"] == pytest.approx(2 * optimizer.lr)
        changes(model, optimizer, {})
        for scheduler in built:
            scheduler.step()
    return found


WARM_UP = {"type": "LinearLR", "start_factor": 0.25, "end": 4}
DECAY = {"type": "MultiStepLR", "milestones": [6], "gamma": 0.1}


@pytest.mark.parametrize(
    ("schedulers", "expected"),
    [
        ([WARM_UP, DECAY], [0.25, 0.5, 0.75, 1, 1, 1, 0.1, 0.1]),
        ([{"type": "StepLR", "step_size": 3, "gamma": 0.5}], [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25]),
        (
            [{"type": "PiecewiseLR", "milestones": [2, 5], "factors": [3, 0.2]}],
            [1, 1, 3, 3, 3, 0.2, 0.2, 0.2],
        ),
        ([{"type": "ExponentialLR", "gamma": 0.5}], [0.5**step for step in range(8)]),
        ([{"type": "ExponentialLR", "gamma": 0.25, "by_epoch": True}], [0.5**step for step in range(8)]),
        ([{"type": "CosineAnnealingLR"}], [(1 + math.cos(math.pi * step / 8)) / 2 for step in range(8)]),
        ([DECAY | {"milestones": [3], "unit": "epochs"}], [1] * 6 + [0.1] * 2),
        ([DECAY | {"milestones": [12], "unit": "images"}], [1] * 6 + [0.1] * 2),
    ],
)
def test_schedules_on_paper_and_from_any_iteration(schedulers, expected):
    whole = rates(schedulers)
    assert whole == pytest.approx(expected)
    assert all(rates(schedulers, start=start) == whole[start:] for start in (2, 7))


def test_schedulers_count_in_the_unit_of_the_run():
    expected = pytest.approx([1] * 6 + [0.1] * 2)
    assert rates([DECAY | {"milestones": [3]}], {"max_epochs": 4}) == expected
    assert rates([DECAY | {"milestones": [12]}], {"max_images": 16}) == expected


def test_iters_stretches_warm_up_and_decay():
    expected = [0.25 + 0.75 * step / 7 for step in range(8)] + [1] * 4 + [0.1] * 4
    assert rates([WARM_UP, DECAY], stretch_to=16) == pytest.approx(expected)
    assert rates([WARM_UP, {"type": "CosineAnnealingLR", "begin": 4}], stretch_to=1) == [1]


def test_warm_up_is_skipped_on_request_when_fine_tuning():
    request = {"max_iters": 8, "skip_warmup_when_fine_tuning": True}
    assert rates([WARM_UP], request, load_from="weights.pth")[0] == 1
    assert rates([WARM_UP], request)[0] == rates([WARM_UP], load_from="weights.pth")[0] == 0.25


def test_a_run_has_one_length():
    with pytest.raises(InputError, match="train_cfg: set one of max_iters"):
        rates([], {"max_iters": 8, "max_epochs": 2})


def test_a_gradient_that_no_scale_cures_is_a_fault():
    model = network()
    optimizer = wrapper(model, dtype="float16")
    optimizer.backward(loss_of(model))
    faults = []
    for _ in range(18):  # the scale starts at 2 ** 16 and halves each time
        changes(model, optimizer, {"head.bias": math.nan}, torch.ones(()))
        faults.append(bool(optimizer.faulted))
    assert faults == [False] * 17 + [True]
