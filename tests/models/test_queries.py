"""The parts of the detection transformers, against cases worked out by other means."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbox.engine.weights import load_all, load_fitting
from toolbox.models.assigners import Assignment, HungarianAssigner
from toolbox.models.coders.edges import edge_moves, with_edges_moved
from toolbox.models.coders.logit import as_shares
from toolbox.models.heads.denoising import Denoising
from toolbox.models.heads.dfine import DFINEHead, _union
from toolbox.models.heads.queries import Guesses
from toolbox.models.layers.attention import DeformableAttention
from toolbox.models.losses import MatchabilityAwareLoss
from toolbox.ops.matching import cheapest_pairs
from toolbox.registry import MODELS
from toolbox.structures import HORIZONTAL, ROTATED, Targets
from toolbox.testing import check_head

quick = settings(max_examples=30, deadline=None, derandomize=True)
NARROW = {"feat_channels": 16, "num_heads": 2, "num_layers": 2, "feedforward_channels": 16, "num_queries": 12}


@pytest.mark.parametrize("box_type", ["horizontal", "rotated"])
@pytest.mark.parametrize("head", [{"type": "DETRHead", "num_encoder_layers": 1}, {"type": "DFINEHead"}])
def test_a_head_keeps_the_rules_of_every_head(head, box_type):
    check_head(head | NARROW, box_type)


@quick
@given(st.integers(0, 10**6), st.integers(1, 5), st.lists(st.booleans(), min_size=1, max_size=4))
def test_no_other_pairing_is_cheaper(seed, queries, present):
    costs = torch.rand(1, 1, queries, len(present), generator=torch.Generator().manual_seed(seed))
    matched, table = cheapest_pairs(costs, torch.tensor([present]))[0, 0].tolist(), costs[0, 0].tolist()
    objects = [index for index, there in enumerate(present) if there]

    def cost(pairing):
        return sum(table[query][index] for query, index in enumerate(pairing) if index >= 0)

    every = itertools.permutations(objects + [-1] * (queries - len(objects)), queries)
    assert cost(matched) == pytest.approx(min(map(cost, every)))
    assert len({index for index in matched if index >= 0}) == min(queries, len(objects))


def test_a_rotated_box_is_matched_however_it_is_written_and_a_query_in_a_crowd_is_ignored():
    ship, same, across = [50.0, 50, 40, 10, 1.5], [50.0, 50, 10, 40, 1.5 + math.pi / 2], [50.0, 50, 40, 10, 0]
    crowd = [150.0, 150, 60, 60, 0]
    targets = Targets.pad([torch.tensor([ship, crowd])], [torch.tensor([0, 0])], [torch.tensor([False, True])])
    sizes = torch.tensor([[200.0, 200]])
    match = HungarianAssigner()(
        None, targets, Guesses(torch.zeros(1, 1, 3, 1), torch.tensor([[[across, same, crowd]]]), sizes)
    )
    assert (match.positive.tolist(), match.ignored.tolist()) == ([[False, True, False]], [[False, False, True]])
    torch.testing.assert_close(*as_shares(torch.tensor([same]), torch.tensor([ship]), sizes))


@quick
@given(st.lists(st.floats(-0.4, 1), min_size=4, max_size=4), st.floats(-3, 3), st.sampled_from([HORIZONTAL, ROTATED]))
def test_the_edges_that_are_learnt_give_back_the_true_box(outwards, angle, box_type):
    head = DFINEHead(num_classes=1, in_channels=[8], strides=[8], box_type=box_type, num_layers=1)
    first, outwards = torch.tensor([[30, 40, 70, 60, angle]])[:, : box_type.dim], torch.tensor([outwards])
    chances = head._two_nearest_bins(edge_moves(first, with_edges_moved(first, outwards)))
    assert (chances >= 0).all() and ((chances > 0).sum(2) <= 2).all()
    torch.testing.assert_close((chances * head.bins).sum(2), outwards, atol=1e-4, rtol=0)


def test_a_rotated_boxs_right_edge_moves_along_its_own_axis():
    moved = with_edges_moved(torch.tensor([0, 0, 10, 4, math.pi / 2]), torch.tensor([0.0, 0, 1, 0]))
    assert moved.tolist() == pytest.approx([0, 5, 20, 4, math.pi / 2], abs=1e-5)


def test_attention_samples_turn_with_the_box():
    """The map holds each cell's x and y, so an answer is the place that was read."""
    rows, columns = torch.meshgrid(torch.arange(20.0), torch.arange(30.0), indexing="ij")
    places = 8 * (torch.stack([columns, rows], 2)[None] + 0.5)
    boxes = torch.tensor([[[100, 80, 40, 10, 0], [100, 80, 40, 10, math.pi / 2]]])
    read = DeformableAttention(2, 1, [1], projects=False)(torch.zeros(1, 2, 2), boxes, [places], [8])
    torch.testing.assert_close(read, torch.tensor([[[120.0, 80], [100, 100]]]))


def test_noisy_queries_are_near_or_far_and_a_crowd_does_not_multiply_them():
    boxes = [torch.tensor([[0.0, 0, 100, 100]]).repeat(count, 1) for count in (500, 3, 0)]
    noisy = Denoising(2, 4, 10, 0.25)(Targets.pad(boxes, [torch.zeros(len(each)) for each in boxes]))
    match, moved = noisy.match, (noisy.boxes - boxes[0][0]).abs()
    assert match.positive.sum(1).tolist() == [10, 3, 0] and (~match.ignored).sum(1).tolist() == [20, 6, 0]
    assert 25 < moved[match.positive].max() <= 50 < moved[~match.positive & ~match.ignored].mean()


def test_the_answers_cannot_see_the_noisy_queries():
    head = DFINEHead(num_classes=2, in_channels=[16], strides=[8], box_type=HORIZONTAL, **NARROW)
    maps, sizes = [torch.randn(1, 16, 8, 8)], torch.tensor([[64, 64]])
    targets = Targets.pad([torch.tensor([[5.0, 5, 30, 40]])], [torch.tensor([1])])
    torch.testing.assert_close(head(maps, sizes, targets).logits, head(maps, sizes).logits)


def test_in_the_union_a_query_takes_the_object_that_most_stages_give_it():
    index = torch.tensor([[1, 0, 0], [1, 2, 0], [2, 0, 0]]).view(1, -1)
    union = _union(Assignment(None, index, index > 0, index < 0), 3)
    assert union.index.where(union.positive, -1).tolist() == [[1, 2, -1] * 3]


def test_deims_loss_on_paper():
    loss = MatchabilityAwareLoss()(torch.tensor([math.log(4)] * 2), torch.tensor([0.25, 0]))
    assert loss.tolist() == pytest.approx([-math.log(0.8) / 8 - 7 * math.log(0.2) / 8, -(0.8**1.5) * math.log(0.2)])


def test_queries_follow_the_most_crowded_image_and_stored_ones_still_load():
    def detector(head, max_objects, **facts):
        backbone = {"type": "ResNet", "depth": 18, "base_channels": 4, "out_indices": (1,)}
        spec = {"type": "SingleStageDetector", "backbone": backbone, "head": NARROW | {"type": head}}
        return MODELS.build(
            spec | {"test_cfg": {"nms": None, "score_thr": 0}}, classes=["a"], max_objects=max_objects, **facts
        )

    for head in ("DETRHead", "DFINEHead"):
        assert len(detector(head, 400).eval()(torch.rand(1, 3, 256, 256), mode="predict")[0]) == 600
    assert detector("DFINEHead", 400, learnt_objects=20).head.num_queries == 30  # a test leaves the network as it is
    weights, tested, tuned = detector("DETRHead", 0).state_dict(), detector("DETRHead", 20), detector("DETRHead", 20)
    load_all(tested, weights, "stored")
    load_fitting(tuned, ["a"], weights, "stored")
    assert torch.equal(tested.head.queries.weight, weights["head.queries.weight"])
    assert len(tuned.head.queries.weight) == 30 and torch.equal(
        tuned.head.queries.weight[:12], tested.head.queries.weight
    )
