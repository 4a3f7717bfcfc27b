import math

import pytest
import torch
from toolbox_gfl import BiFPN, DistributionFocalLoss, GFLHead, TaskAlignedAssigner
from toolbox_gfl.head import GFLOutput

from toolbox import testing
from toolbox.errors import InputError
from toolbox.models.priors import MlvlPointGenerator
from toolbox.structures import HORIZONTAL, ROTATED, Targets

ALIGNED = dict(type="TaskAlignedAssigner")
SMALL = {
    "model.backbone": dict(depth=18, base_channels=8),
    "model.neck.out_channels": 32,
    "model.head.stacked_convs": 1,
}


@pytest.mark.parametrize("name", ["gfl_bifpn_lite", "gfl_r50_coco"])
def test_the_configs(name):
    testing.check_training_step(f"toolbox_gfl::{name}.py", SMALL)


def test_the_lite_config():
    testing.check_config("toolbox_gfl::gfl_lite.py", SMALL)


def test_the_parts_keep_the_rules():
    testing.check_head(dict(type="GFLHead", stacked_convs=1), "rotated", ALIGNED)
    testing.check_assigner(ALIGNED)
    testing.check_neck(dict(type="BiFPN", out_channels=16, start_level=2, num_outs=3, num_stages=1))
    testing.check_loss(dict(type="DistributionFocalLoss"), torch.randn(6, 4, 9), 8 * torch.rand(6, 4))


def test_the_distribution_loss_on_cases_worked_on_paper():
    logits = torch.tensor([0.1, 0.2, 0.3, 0.4]).log().expand(4, 4)
    values = DistributionFocalLoss(loss_weight=1)(logits, torch.tensor([1.25, 2.0, -3.0, 7.0]))
    expected = [0.75 * math.log(0.2) + 0.25 * math.log(0.3), math.log(0.3), math.log(0.1), math.log(0.4)]
    assert (-values).tolist() == pytest.approx(expected)


def test_the_head_on_a_case_worked_on_paper():
    """One point at (4, 4), stride 8, with each side spread evenly over 0, 1 and 2 strides and a score of 0.2."""
    head = GFLHead(1, [4], [8], HORIZONTAL, TaskAlignedAssigner(), stacked_convs=0, reg_max=2)
    for tensor in (head.gfl_cls.weight, head.gfl_reg.weight, head.gfl_reg.bias):
        torch.nn.init.zeros_(tensor)
    torch.nn.init.constant_(head.gfl_cls.bias, math.log(0.2 / 0.8))
    out = head([torch.ones(1, 4, 1, 1)])
    assert head.decode(out).boxes.flatten().tolist() == pytest.approx([-4, -4, 12, 12])

    half_of_it = Targets.pad([torch.tensor([[-4.0, 0, 12, 8]])], [torch.tensor([0])])
    losses = {name: value.item() for name, value in head.loss(out, half_of_it).items()}
    quality_focal = -((0.5 - 0.2) ** 2) * (0.5 * math.log(0.2) + 0.5 * math.log(0.8))
    expected = dict(loss_cls=quality_focal, loss_bbox=2 * (1 - 0.5), loss_dfl=0.25 * math.log(3))
    assert losses == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("box_type", [HORIZONTAL, ROTATED])
def test_the_assigner_agrees_with_a_plain_loop(box_type):
    torch.manual_seed(0)
    priors = MlvlPointGenerator([8, 16], box_type)([torch.empty(1, 1, 8, 12), torch.empty(1, 1, 4, 6)])
    targets = testing.example_batch([6], box_type).targets
    logits = torch.randn(1, len(priors), 3)
    boxes = box_type.from_centres(priors.centres, 8 + 30 * torch.rand(1, len(priors), 2))
    match = TaskAlignedAssigner(topk=4)(priors, targets, GFLOutput(logits, None, None, boxes, priors))

    wanted = {}
    for index, (box, label) in enumerate(zip(targets.boxes[0], targets.labels[0], strict=True)):
        iou = box_type.overlaps(box[None], boxes[0])[0].double()
        alignment = logits[0, :, label].sigmoid() * iou**6
        inside = [n for n in range(len(priors)) if box_type.contains(box, priors.centres[n])]
        nearest = int((priors.centres - box_type.centres(box)).norm(dim=1).argmin())
        for n in sorted(inside or [nearest], key=lambda n: -alignment[n])[:4]:
            wanted.setdefault(n, []).append((float(iou[n]), index))
    assert len(wanted) > 12
    assert {n: int(match.index[0, n]) for n in range(len(priors)) if match.positive[0, n]} == {
        n: max(claims)[1] for n, claims in wanted.items()
    }


def test_an_object_between_the_priors_gets_the_nearest():
    priors = MlvlPointGenerator([8], HORIZONTAL)([torch.empty(1, 1, 2, 2)])
    speck = Targets.pad([torch.tensor([[9.0, 1, 11, 3]])], [torch.tensor([0])])
    out = GFLOutput(torch.zeros(1, 4, 1), None, None, priors.boxes[None], priors)
    assert TaskAlignedAssigner()(priors, speck, out).positive.tolist() == [[False, True, False, False]]


def test_one_stage_of_the_neck_carries_every_level_to_every_other():
    torch.manual_seed(0)
    maps = [torch.randn(1, 4, side, side, requires_grad=True) for side in (9, 5, 3)]
    for out in BiFPN([4, 4, 4], [8, 16, 32], 16, num_stages=1)(maps):
        assert all(slope.any() for slope in torch.autograd.grad(out[0, 0, 0, 0], maps, retain_graph=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.train_cfg.assigner": dict(_delete_=True, **ALIGNED)}, "Use GFLHead, or another assigner"),
        ({"model.head.loss_bbox": dict(_delete_=True, type="DistributionFocalLoss")}, "as GFLHead's loss_dfl"),
    ],
)
def test_a_part_that_does_not_suit_the_head_says_so(options, message):
    with pytest.raises(AssertionError, match=message) as caught:
        testing.check_training_step("fcos_lite", SMALL | options)
    assert isinstance(caught.value.__cause__, InputError)
