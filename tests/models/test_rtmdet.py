import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.ops import sigmoid_focal_loss

from toolbox.models.assigners import Assignment, DynamicSoftLabelAssigner, base
from toolbox.models.heads.dense import class_loss
from toolbox.models.losses import FocalLoss, QualityFocalLoss, classification
from toolbox.models.priors import MlvlPointGenerator
from toolbox.structures import HORIZONTAL, ROTATED, Targets
from toolbox.testing.examples import STRIDES, example_maps, example_targets


def by_the_paper(priors, boxes, labels, logits, predicted, topk, box_type):
    """One image, object by object, in float64. Returns each positive prior's object."""
    inside = [n for n in range(len(priors)) if box_type.contains(boxes, priors.centres[n]).any()]
    iou = box_type.overlaps(boxes.double(), predicted.double())
    costs, takers = {}, {}
    for g, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        for n in inside:
            wanted, p = (torch.arange(logits.shape[1]) == label) * iou[g, n], logits[n].double().sigmoid()
            quality = -((wanted * p.log() + (1 - wanted) * (1 - p).log()) * (wanted - p) ** 2).sum()
            distance = math.dist(box_type.centres(box), priors.centres[n]) / priors.strides[n]
            costs[g, n] = float(quality - 3 * math.log(iou[g, n] + 1e-7) + 10 ** (distance - 3))
        count = max(int(sum(sorted(iou[g, inside].tolist())[-topk:])), 1)
        for n in sorted(inside, key=lambda n: costs[g, n])[:count]:
            takers.setdefault(n, []).append(g)
    return {
        n: who[0] if len(who) == 1 else min(range(len(boxes)), key=lambda g: costs[g, n]) for n, who in takers.items()
    }


@pytest.mark.parametrize("box_type", [HORIZONTAL, ROTATED])
@pytest.mark.parametrize("pairs", [2**20, 1])
def test_the_assigner_equals_a_loop_over_objects(box_type, pairs, monkeypatch):
    monkeypatch.setattr(base, "PAIRS_ON_CPU", pairs)
    torch.manual_seed(0)
    priors, targets = MlvlPointGenerator(STRIDES, box_type)(example_maps([1, 1, 1])), example_targets((6, 2), box_type)
    boxes = box_type.from_centres(
        priors.centres + torch.randn(2, len(priors), 2), 15 + 20 * torch.rand(2, len(priors), 2)
    )
    out = SimpleNamespace(logits=torch.randn(2, len(priors), 3), boxes=boxes)
    match = DynamicSoftLabelAssigner(topk=9)(priors, targets, out)
    assert match.positive.sum() > targets.valid.sum()
    for image, valid in enumerate(targets.valid):
        objects = targets.boxes[image][valid], targets.labels[image][valid]
        expected = by_the_paper(priors, *objects, out.logits[image], boxes[image], 9, box_type)
        assert {n: int(match.index[image, n]) for n in match.positive[image].nonzero()[:, 0].tolist()} == expected


def test_an_object_between_the_points_gets_one_only_with_match_low_quality():
    priors = MlvlPointGenerator(STRIDES, HORIZONTAL)(example_maps([1, 1, 1]))
    targets = Targets.pad([torch.tensor([[13.0, 21, 15, 23]])], [torch.tensor([0])])
    out = SimpleNamespace(logits=torch.zeros(1, len(priors), 1), boxes=priors.boxes[None])
    assert not DynamicSoftLabelAssigner()(priors, targets, out).positive.any()
    positive = DynamicSoftLabelAssigner(match_low_quality=True)(priors, targets, out).positive[0]
    assert priors.centres[positive].tolist() == [[12, 20]]


def test_the_quality_focal_loss_on_paper():
    loss = QualityFocalLoss()(torch.tensor([0.2, 0.2]).logit(), torch.tensor([0.5, 0.0]))
    expected = [-(0.3**2) * (0.5 * math.log(0.2) + 0.5 * math.log(0.8)), -(0.2**2) * math.log(0.8)]
    assert loss.tolist() == pytest.approx(expected)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    gamma=st.sampled_from([0, 0.5, 2]),
    classes=st.integers(1, 4),
    spread=st.sampled_from([1, 30]),
)
def test_the_summed_focal_loss_and_its_gradient_are_torchvisions(seed, gamma, classes, spread):
    torch.manual_seed(seed)
    logits = (spread * torch.randn(2, classification.LOGITS_IN_CACHE // 3, classes)).requires_grad_()
    targets = Targets.pad([torch.rand(5, 4)] * 2, [torch.randint(classes, (5,)) for _ in range(2)])
    kind = torch.randint(8, logits.shape[:2])
    match = Assignment(targets, torch.randint(5, kind.shape), positive=kind == 0, ignored=kind == 1)
    ours = class_loss(FocalLoss(gamma, alpha=0.3, loss_weight=2), logits, match)
    each = sigmoid_focal_loss(logits.double(), match.one_hot(classes).double(), 0.3, gamma)
    theirs = 2 * each[~match.ignored].sum()
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    slopes, expected = (torch.autograd.grad(3 * value, logits)[0] for value in (ours, theirs))
    torch.testing.assert_close(slopes, expected.nan_to_num(), atol=1e-4, rtol=1e-4)


def test_a_subclass_of_the_focal_loss_keeps_its_own_formula():
    class Constant(FocalLoss):
        def forward(self, logits, targets):
            return torch.ones_like(logits)

    nowhere = torch.zeros(2, 5, dtype=torch.bool)
    match = Assignment(example_targets((1, 1), HORIZONTAL), nowhere.long(), nowhere, nowhere)
    assert class_loss(Constant(), torch.zeros(2, 5, 3), match) == 30
