"""Each check passes our own parts, and names the fault in a broken one."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from runs import TINY
from torch import nn

from toolbox import testing
from toolbox.data.formats import FilePerImage, ImageLabels
from toolbox.data.synthetic import write_scenes
from toolbox.errors import InputError
from toolbox.models.assigners import FCOSAssigner
from toolbox.models.coders import DeltaXYWHBBoxCoder
from toolbox.models.heads import RetinaHead
from toolbox.models.necks import ChannelMapper
from toolbox.registry import ASSIGNERS, BACKBONES, CODERS, FORMATS, HEADS, LOSSES, NECKS

FAULTY = {"type": "Faulty"}


@pytest.fixture
def register(monkeypatch):
    return lambda registry, part, name="Faulty": monkeypatch.setitem(registry.module_dict, name, part)


@pytest.mark.parametrize(
    ("check", "name", "settings", "options"),
    [
        (testing.check_backbone, "ResNet", {"depth": 18, "base_channels": 8, "frozen_stages": 1}, {}),
        (testing.check_backbone, "PlainConvNet", {"channels": (4, 8, 8)}, {}),
        (testing.check_neck, "FPN", {"out_channels": 8, "num_outs": 5, "start_level": 1}, {}),
        (testing.check_neck, "ChannelMapper", {"out_channels": 8}, {}),
        (testing.check_head, "FCOSHead", {"stacked_convs": 1}, {"box_type": "rotated"}),
        (testing.check_head, "RetinaHead", {"stacked_convs": 1}, {"assigner": {"type": "ATSSAssigner"}}),
        *[(testing.check_assigner, name, {}, {}) for name in ("MaxIoUAssigner", "FCOSAssigner", "ATSSAssigner")],
        (testing.check_assigner, "ATSSAssigner", {}, {"box_type": "rotated"}),
        *[(testing.check_coder, name, {}, {}) for name in CODERS.names() if name.startswith(("D", "E", "M"))],
        *[
            (testing.check_loss, name, {}, {})
            for name in ("FocalLoss", "CrossEntropyLoss", "L1Loss", "SmoothL1Loss", "GIoULoss")
        ],
        *[
            (testing.check_loss, name, {}, {"box_type": "rotated"})
            for name in ("IoULoss", "KLDLoss", "IoUSmoothL1Loss")
        ],
    ],
)
def test_our_own_parts_pass_and_leave_the_random_numbers_alone(check, name, settings, options):
    state = torch.get_rng_state()
    check({"type": name, **settings}, **options)
    assert torch.equal(state, torch.get_rng_state())


def backbone(forward):
    class Faulty(nn.Module):
        out_channels, strides = (4,), (8,)

        def __init__(self):
            super().__init__()
            self.conv, self.unregistered = nn.Conv2d(3, 4, 8, 8), torch.rand(())

        def forward(self, x):
            return forward(self, self.conv(x))

    return Faulty


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda _, x: x, "a tuple of maps"),
        (lambda _, x: (x[:, :3],), "out_channels and strides mean"),
        (lambda _, x: (x[..., ::2, ::2],), "out_channels and strides mean"),
        (lambda _, x: (x.log(),), "not finite"),
        (lambda _, x: (x.detach(),), "conv.weight, conv.bias got no gradient"),
        (lambda _, x: ((x * 0).sqrt(),), "the gradient of conv.weight"),
        (lambda _, x: (x - x.mean(0),), "the rest of its batch"),
        (lambda self, x: (x + self.unregistered,), "a checkpoint would lose weights"),
        (lambda _, x: (x + torch.ones(x.shape),), "on its inputs' device"),
        (lambda _, x: (x + torch.ones(x.shape).to(x.device),), "on the CPU at every step"),
        (lambda _, x: (x * bool(x.isfinite().all()),), "never ask for their values|wait for the device"),
    ],
)
def test_a_faulty_backbone(register, forward, message):
    register(BACKBONES, backbone(forward))
    with pytest.raises(AssertionError, match=message):
        testing.check_backbone(FAULTY)


def test_a_neck_that_misstates_its_strides(register):
    register(NECKS, lambda in_channels, in_strides: ChannelMapper(in_channels, in_strides[::-1], 4))
    with pytest.raises(AssertionError, match="out_channels and strides mean"):
        testing.check_neck(FAULTY)


def head(change_losses=lambda losses, targets: losses, change_candidates=lambda found: found, layers=()):
    class Faulty(RetinaHead):
        class_layers = layers

        def loss(self, out, targets):
            return change_losses(super().loss(out, targets), targets)

        def decode(self, out):
            return change_candidates(super().decode(out))

    return Faulty


def over_the_count(losses, targets):
    return {name: value / targets.valid.sum() for name, value in losses.items()}


def skipping_empty_batches(losses, targets):
    return losses if targets.valid.any() else {"loss_cls": losses["loss_cls"]}


def asking_the_device(losses, targets):
    return {name: value / (1 + len(targets.labels[targets.valid])) for name, value in losses.items()}


LOSS_FAULTS = [
    (head(over_the_count), "on a batch without objects: loss_cls is inf"),
    (head(skipping_empty_batches), "on a batch without objects: .*reg_convs.* got no gradient"),
    (head(asking_the_device), "never ask for their values|wait for the device"),
    (head(lambda losses, _: losses | {"loss_bbox": losses["loss_bbox"] + 1}), "there is no box to learn"),
    (head(lambda losses, _: losses | {"loss_bbox": losses["loss_bbox"] * 0}), "boxes are not learned"),
    (head(lambda losses, _: {"cls": losses["loss_cls"]}), "'loss' in their names"),
]


@pytest.mark.parametrize(
    ("part", "message"),
    [
        *LOSS_FAULTS,
        (head(change_candidates=lambda c: c._replace(scores=c.scores.log())), "from 0 to 1"),
        (head(change_candidates=lambda c: c._replace(counts=c.counts[:1])), r"sum\(counts\)"),
        (head(change_candidates=lambda c: c._replace(boxes=c.boxes.roll(2, -1))), "inside out"),
        (head(layers=("conv_cls",)), "class_layers names 'conv_cls'"),
    ],
)
def test_a_faulty_head(register, part, message):
    register(HEADS, part)
    with pytest.raises(AssertionError, match=message):
        testing.check_head(FAULTY | {"stacked_convs": 1})


@pytest.mark.parametrize(("part", "message"), LOSS_FAULTS[:3])
def test_a_config_with_a_faulty_head(register, part, message):
    register(HEADS, part)
    with pytest.raises(AssertionError, match=message):
        testing.check_config(TINY, {"model.head": FAULTY | {"_delete_": True, "stacked_convs": 1}})


def test_configs_of_one_and_two_stages_pass_and_other_tasks_are_refused():
    testing.check_config(TINY)
    testing.check_config("r2cnn_lite", {"model.backbone.base_channels": 8})
    with pytest.raises(InputError, match="for detectors"):
        testing.check_training_step("gap_classifier_lite")


def test_a_config_that_cannot_learn_or_cannot_be_written_out():
    with pytest.raises(AssertionError, match="leaves the weights as they were"):
        testing.check_training_step(TINY, {"optim_wrapper.optimizer.lr": 0.0})
    with pytest.raises(AssertionError, match="differs in model.head.loss_cls.loss_weight"):
        testing.check_config(TINY, {"model.head.loss_cls.loss_weight": float("nan")})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: replace(m, index=torch.where(m.positive, m.index, -1)), "even for background"),
        (lambda m: replace(m, positive=m.positive.float()), "positive must be"),
        (lambda m: replace(m, positive=torch.ones_like(m.positive)), "learns padding"),
        (lambda m: replace(m, positive=torch.zeros_like(m.positive)), "no prior is positive"),
        (lambda m: replace(m, ignored=m.positive), "both positive and ignored"),
        (lambda m: replace(m, positive=m.positive & m.positive.flip(0).any(1, keepdim=True)), "no prior|its batch"),
        (lambda m: (m.targets.boxes.add_(1), m)[1], "in place"),
        (lambda m: m if m.positive.any() else replace(m), "never ask for their values"),
    ],
)
def test_a_faulty_assigner(register, change, message):
    class Faulty(FCOSAssigner):
        def assign(self, priors, targets, predictions):
            return change(super().assign(priors, targets, predictions))

    register(ASSIGNERS, Faulty)
    with pytest.raises(AssertionError, match=message):
        testing.check_assigner(FAULTY)


@pytest.mark.parametrize(
    ("decode", "message"),
    [
        (lambda boxes, codes: boxes + 1, "comes back from its code"),
        (lambda boxes, codes: boxes[:, :4].reshape(64, 4), "must broadcast"),
        (lambda boxes, codes: boxes + 0 * codes.exp(), "not finite"),
        (lambda boxes, codes: boxes * torch.ones(4), "on its inputs' device"),
    ],
)
def test_a_faulty_coder(register, decode, message):
    class Faulty(DeltaXYWHBBoxCoder):
        def decode(self, reference, codes):
            return decode(super().decode(reference, codes), codes)

    register(CODERS, Faulty)
    with pytest.raises(AssertionError, match=message):
        testing.check_coder(FAULTY)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda a, b: (a - b).abs().mean(), "a value for each row"),
        (lambda a, b: (a - b).abs() / len(a), "depends on the other rows"),
        (lambda a, b: (a - b).sqrt(), "not finite"),
        (lambda a, b: (a - b).abs().detach(), "no gradient"),
        (lambda a, b: (a - b).round(), "zero or not finite"),
        (lambda a, b: 2 * (a - b).abs().detach() - (a - b).abs(), "does not fall"),
        (lambda a, b: (a - b).abs() + 0 * a.max(), "even none"),
        (lambda a, b: (a - b).abs() * torch.ones(8), "on its inputs' device"),
    ],
)
def test_a_faulty_loss(register, formula, message):
    register(LOSSES, lambda: formula)
    with pytest.raises(AssertionError, match=message):
        testing.check_loss(FAULTY)


@pytest.mark.parametrize(("name", "rotated"), [("coco", False), ("dota", True)])
def test_our_own_formats_pass_and_their_files_are_left_as_they_were(tmp_path, name, rotated):
    data = write_scenes(tmp_path, {"train": 2, "val": 1}, size=(64, 64), rotated=rotated)
    before = {file: file.read_bytes() for file in data.rglob("*.*")}
    assert {split: len(labels) for split, labels in testing.check_format(name, data).items()} == {"train": 2, "val": 1}
    assert before == {file: file.read_bytes() for file in data.rglob("*.*")}


class Careless(FilePerImage):
    name, suffix, richness = "careless", ".csv", 99

    @classmethod
    def recognises(cls, file):
        return file.read_bytes().startswith(b"box")

    def parse(self, file):
        labels = ImageLabels()
        labels.add("cat", [float(word) for word in file.read_text().split()[1:]], False)
        return labels


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "must read a.csv or raise InputError when it is cut short"),
        ({"recognises": classmethod(lambda cls, file: True)}, "takes a folder without labels"),
        ({"recognises": classmethod(lambda cls, file: "box" in file.read_text())}, "detect must not raise"),
        ({"recognises": classmethod(lambda cls, file: False)}, "does not detect"),
        ({"parse": lambda self, file: ImageLabels()}, "finds no object"),
        ({"read": lambda self, split: replace(Careless.read(self, split), classes=())}, "positions in classes"),
    ],
)
def test_a_faulty_format(register, tmp_path, changes, message):
    (tmp_path / "a.csv").write_text("box 1 1 5 1 5 4 1 4")
    register(FORMATS, type("Faulty", (Careless,), changes), "careless")
    with pytest.raises(AssertionError, match=message):
        testing.check_format("careless", tmp_path)


@pytest.mark.long
def test_the_checks_need_no_pytest():
    script = "import sys; sys.modules['pytest'] = None; import toolbox.testing as t; t.check_loss({'type': 'L1Loss'})"
    subprocess.run([sys.executable, "-c", script], check=True)
