import copy
import json
import math
import pickle
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

import toolbox
from toolbox.config import load_config
from toolbox.data.synthetic import write_scenes
from toolbox.engine.builder import Builder
from toolbox.engine.weights import load_fitting
from toolbox.errors import InputError
from toolbox.models.assigners import Assignment
from toolbox.models.assigners.assignment import Positives
from toolbox.models.coders import MidpointOffsetCoder
from toolbox.models.detectors.proposals import ProposalSelection
from toolbox.models.heads import Candidates, RPNHead, StandardRoIHead
from toolbox.models.heads.roi import Proposals
from toolbox.models.heads.roi_branch import Branch, BranchOutput
from toolbox.models.heads.rpn import RPNOutput
from toolbox.models.roi_extractors import SingleRoIExtractor
from toolbox.models.samplers import RandomSampler
from toolbox.structures import HORIZONTAL, ROTATED, Priors, Targets
from toolbox.structures.cut import Cut
from toolbox.testing import example_batch

SMALL = {"model.backbone.base_channels": 8, "model.backbone.init_cfg": None}


def targets_of(*boxes, labels=None):
    return Targets.pad([torch.tensor(boxes)], [torch.tensor(labels or [0] * len(boxes))])


def random_boxes(*shape, largest=200):
    generator = torch.Generator().manual_seed(0)
    centres, sizes = torch.rand(2, *shape, 2, generator=generator)
    return HORIZONTAL.from_centres(centres * 128, 2 + sizes**2 * largest)


def matched(positives, ignored, count, seeds):
    kinds = torch.arange(count).expand(len(seeds), -1)
    targets = Targets.pad([torch.zeros(0, 4)] * len(seeds), [torch.zeros(0)] * len(seeds))
    positive = kinds < positives
    return Assignment(
        replace(targets, seeds=torch.tensor(seeds)), kinds * 0, positive, ~positive & (kinds < positives + ignored)
    )


@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 40), st.integers(0, 2**31 - 1))
def test_the_sampler_fills_its_quota_with_background(positives, ignored, background, seed):
    places, match = RandomSampler(16, 0.25)(matched(positives, ignored, positives + ignored + background, [seed]))
    used = places[~match.ignored]
    assert len(set(places[0].tolist())) == places.shape[1]
    assert (used < positives).sum() == match.positive.sum() == min(positives, 4)
    assert (used >= positives + ignored).sum() == min(background, 16 - min(positives, 4))
    assert not ((used >= positives) & (used < positives + ignored)).any()


def test_every_prior_is_as_likely_and_an_image_depends_on_its_own_seed_alone():
    seeds = torch.randint(2**31, (4000,), generator=torch.Generator().manual_seed(0)).tolist()
    sampler = RandomSampler(8, 0.25)
    places = sampler(matched(10, 0, 40, seeds)).places
    # 2 of 10 and 6 of 30: 800 draws of each are expected, with a deviation of 25.
    assert (places.flatten().bincount() - 800).abs().max() < 100
    assert torch.equal(sampler(matched(10, 0, 40, seeds[7:8])).places[0], places[7])


def test_midpoint_offsets_worked_out_on_paper():
    # Corners (4, -3), (5, 0), (-4, 3) and (-5, 0): an enclosing box of 10 x 6, touched at x = 4 and y = 0.
    box = torch.tensor([0, 0, math.hypot(9, 3), math.hypot(1, 3), -math.atan2(3, 9)])
    anchor, coder = torch.tensor([1.0, 0, 5, 6, 0]), MidpointOffsetCoder([1.0] * 6)
    assert coder.encode(anchor, box).tolist() == pytest.approx([-0.2, 0, math.log(2), 0, 0.4, 0], abs=1e-5)
    # A rhombus with diagonals 10 and 6 is stretched into a square with diagonals 10.
    square = coder.decode(torch.tensor([0.0, 0, 10, 6, 0]), torch.zeros(6))
    assert ROTATED.enclosing(square).tolist() == pytest.approx([-5, -5, 5, 5], abs=1e-5)
    assert ROTATED.areas(square) == pytest.approx(50)


@given(st.floats(2, 300), st.floats(2, 300), st.floats(-7, 7) | st.sampled_from([0, math.pi / 2, 1e-3, -1e-3]))
def test_midpoint_offsets_round_trip(width, height, angle):
    box, anchor = torch.tensor([[30, -4, width, height, angle]]), torch.tensor([[8.0, 8, 32, 16, 0]])
    coder = MidpointOffsetCoder()
    decoded = coder.decode(anchor, coder.encode(anchor, box))
    assert ROTATED.overlaps(decoded, box, aligned=True) > 0.98
    assert decoded[0, 2] >= decoded[0, 3]


@pytest.mark.parametrize("ratio", [0, 2])
def test_rois_are_pooled_from_their_own_level_as_torchvision_pools_them(ratio):
    strides, sizes = (4, 8, 16, 32), [(3, 3), (5, 2)]
    maps = [torch.randn(2, 3, 128 // stride, 128 // stride, requires_grad=True) for stride in strides]
    layer = {"output_size": sizes, "sampling_ratio": ratio}
    extractor = SingleRoIExtractor([3] * 4, strides, layer, featmap_strides=[4, 8, 16], finest_scale=14)
    boxes = random_boxes(2, 20)
    rois = torch.cat([torch.arange(2.0).repeat_interleave(20)[:, None], boxes.flatten(0, 1)], 1)
    levels = torch.bucketize(HORIZONTAL.areas(rois[:, 1:]).sqrt(), torch.tensor([28.0, 56]))
    assert set(levels.tolist()) == {0, 1, 2}

    def reference(roi, level):
        pooled = [torchvision.ops.roi_align(maps[level], roi[None], s, 1 / strides[level], ratio, True) for s in sizes]
        return torch.cat([x.flatten() for x in pooled])

    expected = torch.stack([reference(roi, level) for roi, level in zip(rois, levels, strict=True)])
    gradients = torch.autograd.grad(expected.square().sum(), maps[:3])
    for pooled in (extractor(maps, boxes).flatten(0, 1), extractor.pool_masked(maps[:3], rois, levels)):
        torch.testing.assert_close(pooled, expected, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(
            torch.autograd.grad(pooled.square().sum(), maps[:3]), gradients, atol=1e-3, rtol=1e-3
        )
    assert extractor.out_features == expected.shape[1]


def test_proposals_are_those_of_nms_within_each_level():
    boxes, counts = random_boxes(2, 90), [60, 30]
    scores = torch.cat([torch.rand(2, count).sort(descending=True).values for count in counts], 1)
    levels = torch.arange(90) // 60
    for most in (10, 90):
        select = ProposalSelection(0, max_per_img=most, nms={"iou_threshold": 0.3})
        found = select(Candidates(scores[..., None], boxes, counts), torch.tensor([[128, 140]]))
        for image in range(2):
            clipped = torchvision.ops.clip_boxes_to_image(boxes[image], (140, 128))
            kept = torchvision.ops.batched_nms(clipped, scores[image], levels, 0.3)[:most]
            assert torch.equal(found.boxes[image][found.valid[image]], clipped[kept])
    assert not found.valid.all()


def test_the_proposal_loss_worked_out_on_paper():
    # The first anchor is positive, the second lies between the thresholds, and the others are background.
    anchors = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 20], [50, 50, 60, 60], [70, 70, 80, 80]])
    priors = Priors(anchors, torch.ones(4, 3), torch.zeros(4), (4,))
    out = RPNOutput(torch.tensor([[[math.log(3)], [9.0], [0], [0]]]), torch.zeros(1, 4, 4), priors)
    upright, turned = targets_of([1.0, 0, 11, 10]), targets_of([6.0, 5, 10, 10, math.pi / 2])
    for box_type, targets in ((HORIZONTAL, upright), (ROTATED, turned)):
        losses = RPNHead([4], [8], box_type).loss(out, targets)
        assert losses["loss_rpn_cls"] == pytest.approx((math.log(4 / 3) + 2 * math.log(2)) / 3)
        assert losses["loss_rpn_bbox"] == pytest.approx(0.1 / 3, abs=1e-6)


def test_a_branch_scores_and_moves_the_box_of_the_right_class():
    rois = torch.tensor([[[0.0, 0, 10, 10], [40, 40, 50, 50], [1, 1, 2, 2]]])
    logits = torch.tensor([[[1.0, 2, 1], [1, 1, 6], [9, 1, 1]]]).log()
    codes = torch.zeros(1, 3, 2, 4)
    codes[0, 0, :, 0] = torch.tensor([5, 0.25])
    kinds = torch.tensor([[True, False, False]]), torch.tensor([[False, False, True]])
    match = Assignment(targets_of([1.0, 0, 11, 10], labels=[1]), torch.zeros(1, 3, dtype=torch.long), *kinds)
    branch, out = Branch(2, 8, HORIZONTAL), BranchOutput(logits, codes, rois)

    losses = branch.loss(out, match)
    assert losses["loss_cls"] == pytest.approx((math.log(4 / 2) + math.log(8 / 6)) / 2)
    assert losses["loss_bbox"] == pytest.approx((1 - 0.25) / 2)
    fit = 9.25 / 10.75
    expected = fit * math.log(4 / 2) + (1 - fit) * math.log(4) + math.log(8 / 6)
    assert Branch(2, 8, HORIZONTAL, iou_aware=True).loss(out, match)["loss_cls"] == pytest.approx(expected / 2)
    found = branch.decode(out, ~match.ignored)
    torch.testing.assert_close(found.scores[0], torch.tensor([[1 / 4, 2 / 4], [1 / 8, 1 / 8], [0, 0]]))
    torch.testing.assert_close(found.boxes[0, 0], torch.tensor([[5, 0, 15, 10], [0.25, 0, 10.25, 10]]))


def test_horizontal_proposals_match_the_box_around_a_rotated_object_and_padding_is_never_sampled():
    thin = targets_of([50.0, 50, 60, 2, math.pi / 4])
    around = ROTATED.enclosing(thin.boxes[0, 0])
    proposals = Proposals(torch.stack([around + 1, around + 100, around])[None], torch.tensor([[True, True, False]]))
    rois, match = StandardRoIHead(1, [4], [8], ROTATED, fc_out_channels=4).sample(proposals, thin)
    assert sorted(rois[match.positive].tolist()) == [around.tolist(), (around + 1).tolist()]
    assert (~match.ignored).sum() == 3
    assert torch.equal(match.boxes[match.positive][0], thin.boxes[0, 0])


@pytest.mark.parametrize("flat", [[20.0, 20, 20, 40], [20.0, 30, 20, 0, 0.5]])
def test_an_object_of_no_area_leaves_the_loss_finite_where_every_roi_is_encoded(flat, monkeypatch):
    """Validation keeps such objects, and an accelerator computes on background rows too."""
    monkeypatch.setattr(Assignment, "positives", lambda match: Positives(match.positive, compact=False))
    targets = targets_of([8.0, 8, 30, 30, 0][: len(flat)], flat)
    head = StandardRoIHead(1, [4], [8], targets.box_type, fc_out_channels=4)
    rois, match = head.sample(Proposals(targets.boxes[:, :1] + 0.1, torch.tensor([[True]])), targets)
    assert head.loss(head([torch.randn(1, 4, 8, 8)], rois), match)["loss_bbox"].isfinite()
    assert match.positive.sum() == (~match.ignored).sum() == 2


def test_proposals_that_are_not_numbers_become_padding():
    boxes = torch.tensor([[[math.nan, 0, 9, 9], [20, 20, 30, 30], [40, 40, 50, 50]]])
    found = ProposalSelection(0)(
        Candidates(torch.tensor([[[0.9], [math.nan], [0.5]]]), boxes, [3]), torch.tensor([[64, 64]])
    )
    assert found.boxes.isfinite().all()
    assert found.boxes[found.valid].tolist() == [[40, 40, 50, 50]]


def test_fine_tuning_keeps_background_and_the_rows_of_known_classes(tmp_path):
    recipe = Builder(load_config("faster_rcnn_lite", SMALL))
    old, new = recipe.model({"classes": ["a", "b"]}), recipe.model({"classes": ["x", "y", "b"]})
    torch.save({"state_dict": old.state_dict(), "facts": {"classes": ["a", "b"]}}, tmp_path / "old.pth")
    load_fitting(new, ["x", "y", "b"], torch.load(tmp_path / "old.pth"), str(tmp_path / "old.pth"))
    features, rois = torch.randn(1, 3, 256), random_boxes(1, 3)
    before, after = (model.roi_head.branches["bbox"](features, rois) for model in (old, new))
    torch.testing.assert_close(after.logits[..., 2:], before.logits[..., 1:])
    torch.testing.assert_close(after.codes[:, :, 2], before.codes[:, :, 1])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("oriented_rcnn_lite", {"model.box_type": "horizontal"}, r"model.rpn_head: .*box_type='rotated'"),
        ("r2cnn_lite", {"model.roi_head.branches.rotated": None}, "needs a coder of rotated boxes"),
        ("r2cnn_lite", {"model.test_cfg.branches.horizntal": {}}, "Did you mean 'horizontal'"),
        ("r2cnn_lite", {"model.test_cfg.branches.horizontal.score_thr": 0.1}, "no argument 'score_thr'"),
        ("r2cnn_lite", {"model.roi_head.bbox_roi_extractor.featmap_strides": [4]}, r"strides, \(8, 16, 32\)"),
        ("r2cnn_lite", {"model.roi_head.bbox_roi_extractor.roi_layer.output_size": [7, 7]}, "output_size"),
        ("faster_rcnn_lite", {"model.rpn_head.type": "RetinaHead"}, "model.rpn_head"),
        ("r2cnn_lite", {"model.roi_head.branches.horizontal": None}, "set it to None here too"),
        ("faster_rcnn_lite", {"model.roi_head": {"_delete_": True, "type": "RetinaHead"}}, "cannot be the roi_head"),
        ("fcos_lite", {"model.head": {"_delete_": True, "type": "RPNHead"}}, "RPNHead cannot be the head"),
        ("faster_rcnn_lite", {"model.rpn_head.feat_channels": -1}, "rpn_head: feat_channels is above 0"),
        ("faster_rcnn_lite", {"model.roi_head.branches.bbox.loss_cls.type": "IoULoss"}, "loss_cls: .* compares boxes"),
        ("yolov3_lite", {"model.head.loss_conf.type": "IoULoss"}, "loss_conf: .* compares boxes"),
        ("faster_rcnn_lite", {"model.test_cfg.score_thr": 0.1}, "It takes: rpn, rcnn, branches"),
    ],
)
def test_a_slip_in_the_config_is_named(name, options, message):
    with pytest.raises(InputError, match=message):
        Builder(load_config(name, SMALL | options)).model({"classes": ["a"]})


@pytest.fixture(scope="module")
def rotated_scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), {"train": 2}, size=(128, 96), rotated=True)


def fit(config, data, folder, iters, options):
    data_options = {"num_workers": 0, "dataset": {"pipeline": [{"type": "Resize", "scale": (128, 96)}]}}
    quick = {"train_dataloader": data_options, "val_dataloader": data_options, "train_cfg.val_interval": None}
    quick |= {"default_hooks.checkpoint.interval": 1000, "default_hooks.visualization.histograms": False}
    return toolbox.train(
        config, data, folder, val_split="train", iters=iters, batch_size=2, cfg_options=quick | options
    )


def test_both_branches_of_r2cnn_are_predicted_drawn_and_scored(rotated_scenes, tmp_path, tbx):
    norm = {"model.backbone.norm_eval": False, "model.backbone.frozen_stages": -1}
    run = fit("r2cnn_lite", rotated_scenes, tmp_path / "run", 100, SMALL | norm)
    assert run.metrics["AP50"] > 0.5
    assert run.metrics["branches"]["horizontal"]["AP50"] > 0.5
    horizontal = f"{run.metrics['branches']['horizontal']['mAP']:.3f}"
    assert re.search(rf"Branch horizontal:.*\| all .* {horizontal} ", tbx("test", run.checkpoint)[1], re.DOTALL)
    page = (tmp_path / "run/report.html").read_text()
    table = page[page.index("Branches") :].partition("</table>")[0]
    assert horizontal in table
    assert "{" not in table

    image = next(rotated_scenes.rglob("*.jpg"), None) or next(rotated_scenes.rglob("*.png"))
    for flags in ([], ["--tile", 112]):
        line = json.loads(tbx("predict", run.checkpoint, image, "--json", "--score-thr", 0.2, *flags)[1])
        assert {"rbox" in found for found in line["detections"]} == {True}
        assert {"box" in found and found["score"] >= 0.2 for found in line["branches"]["horizontal"]} == {True}
    (result,) = toolbox.load(run.checkpoint)(image, 0.2)
    alone = replace(result, answer=replace(result.detections, branches={}))
    assert (result.draw() != alone.draw()).any()


def test_the_documented_detector_that_we_do_not_ship_trains(rotated_scenes, tmp_path):
    page = (Path(__file__).parents[2] / "docs/two-stage.md").read_text()
    (config := tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    assert len(config.read_text().splitlines()) < 20
    run = fit(config, rotated_scenes, tmp_path / "run", 60, {})
    assert run.metrics["AP50"] > 0.5
    assert toolbox.load(run.checkpoint).model.box_type is ROTATED


def test_a_copy_of_a_model_predicts_the_same():
    """The EMA and the exporter make copies, and spawned workers unpickle datasets."""
    assert [pickle.loads(pickle.dumps(kind)) for kind in (HORIZONTAL, ROTATED)] == [HORIZONTAL, ROTATED]
    model = Builder(load_config("oriented_rcnn_lite", SMALL)).model({"classes": ["a"]}).eval()
    copied, images = copy.deepcopy(model), torch.randn(1, 3, 32, 32)
    assert torch.equal(copied(images).boxes, model(images).boxes)


def test_an_image_with_more_objects_than_proposals_gets_more_of_them():
    options = {"model.backbone.base_channels": 8, "model.test_cfg.rpn": {"nms_pre": 10, "max_per_img": 10}}
    model = Builder(load_config("faster_rcnn_lite", options)).model({"classes": ["thing"]}).eval()
    batch = example_batch([0], size=(160, 128))  # untrained, it gives every region a score near a half
    with torch.no_grad():
        (scored,) = model.predict(batch)
        model.prediction_options = {"cut": Cut(0.3, capped=False)}
        (predicted,) = model.predict(batch)
    assert len(scored) <= 10 and len(predicted) > 30
