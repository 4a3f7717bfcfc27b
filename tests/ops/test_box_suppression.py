import math

import pytest
import torch
import torchvision
from ops.shapely_boxes import moved, pairwise_iou, random_boxes

from toolbox.ops import nms, nms_rotated
from toolbox.ops.suppression import FEW_BOXES


def plain_loop(iou, scores, threshold, labels=None):
    iou, scores = iou.tolist(), scores.tolist()
    labels = [0] * len(scores) if labels is None else labels.tolist()
    kept = []
    for i in sorted(range(len(scores)), key=lambda i: (-scores[i], i)):
        if not any(labels[k] == labels[i] and iou[k][i] > threshold for k in kept):
            kept.append(i)
    return kept


def tied_scores_and_labels(count, classes):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randint(10, (count,), generator=generator) / 10
    return scores, (torch.randint(classes, (count,), generator=generator) * 7 - 1 if classes else None)


@pytest.fixture(scope="module")
def crowd():
    boxes = random_boxes(270, 0, 150).float()
    return boxes, pairwise_iou(boxes, boxes)


@pytest.mark.parametrize(("threshold", "classes"), [(0, 0), (0, 15), (0.1, 2), (0.5, 0)])
def test_rotated_nms_equals_a_plain_loop(device, crowd, threshold, classes):
    boxes, iou = crowd
    scores, labels = tied_scores_and_labels(len(boxes), classes)
    kept = nms_rotated(boxes.to(device), scores.to(device), threshold, labels.to(device) if classes else None)
    assert kept.tolist() == plain_loop(iou, scores, threshold, labels)
    assert 0 < len(kept) < len(boxes)


def test_a_large_crowd_with_one_giant_box_equals_a_plain_loop():
    boxes = random_boxes(1500, 1, 900)
    boxes[700, 2:4] = 1000
    scores, _ = tied_scores_and_labels(len(boxes), 0)
    assert nms_rotated(boxes, scores, 1e-3).tolist() == plain_loop(pairwise_iou(boxes, boxes), scores, 1e-3)


def test_a_dropped_box_drops_no_other(device):
    chain = torch.tensor([[4.0 * i, 0, 10, 10, 0] for i in range(271)], device=device)
    assert nms_rotated(chain, -chain[:, 0], 0.3).tolist() == list(range(0, 271, 2))


def test_threshold_zero_keeps_parallel_neighbours_that_do_not_touch(device):
    ship = torch.tensor([[20_000, 20_000, 100, 10, math.pi / 4]], dtype=torch.float64)
    row = torch.cat([moved(ship, 0.01 * i, 1.2 * i, turn=1e-3 * (i % 3)) for i in range(70)]).float().to(device)
    assert nms_rotated(row, torch.ones(70, device=device), 0).tolist() == list(range(70))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_an_iou_equal_to_the_threshold_does_not_suppress(device, dtype):
    rotated = torch.tensor([[0, 0, 400, 300, 0], [0, 0, 200, 300, 0]], dtype=dtype, device=device)
    upright = torch.tensor([[0, 0, 400, 300], [0, 0, 200, 300]], dtype=dtype, device=device)
    scores = torch.tensor([0.1, 0.9], dtype=dtype, device=device)
    for suppress, pair in (nms_rotated, rotated), (nms, upright):
        assert suppress(pair, scores, 0.5).tolist() == [1, 0]
        assert suppress(pair, scores, 0.499).tolist() == [1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Triton's interpreter computes in NumPy.
def test_broken_boxes_are_kept_and_disturb_no_others(device):
    good, flat = [5, 5, 4, 3, 0.2], [5, 5, 0, 3, 0.2]
    boxes = torch.tensor([[math.nan] * 5, good, flat, flat, [5, 5, math.inf, 3, 0], good], device=device)
    assert nms_rotated(boxes, torch.ones(6, device=device), 0).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("count", [0, 1])
def test_no_box_or_one_box(device, count):
    for suppress, columns in (nms_rotated, 5), (nms, 4):
        boxes = torch.ones(count, columns, device=device, requires_grad=True)
        kept = suppress(boxes, boxes[:, 0], 0.5, torch.zeros(count, dtype=torch.long, device=device))
        assert kept.dtype == torch.long and kept.tolist() == list(range(count))


@pytest.mark.parametrize("classes", [0, 15])
@pytest.mark.parametrize("threshold", [0, 0.5])
def test_horizontal_nms_equals_a_plain_loop(crowd, threshold, classes):
    boxes = torchvision.ops.box_convert(crowd[0][:, :4], "cxcywh", "xyxy")
    scores, labels = tied_scores_and_labels(len(boxes), classes)
    expected = plain_loop(torchvision.ops.box_iou(boxes, boxes), scores, threshold, labels)
    assert nms(boxes, scores, threshold, labels).tolist() == expected


def test_large_labels_cost_small_far_boxes_no_precision():
    boxes = 20_000 + torch.tensor([[0, 0, 1, 1], [0.125, 0, 1.125, 1], [0.5, 0, 1.5, 1]])
    assert nms(boxes, torch.ones(3), 0.5, torch.full((3,), 100_000)).tolist() == [0, 2]


@pytest.mark.parametrize(("suppress", "columns"), [(nms, 4), (nms_rotated, 5)])
def test_wrong_arguments_are_refused(suppress, columns):
    boxes, scores = torch.ones(3, columns), torch.ones(3)
    with pytest.raises(ValueError, match=rf"boxes must have shape \[N, {columns}\], not \[3, 6\]"):
        suppress(torch.ones(3, 6), scores, 0.5)
    with pytest.raises(ValueError, match=r"scores must have shape \[3\], not \[3, 1\]"):
        suppress(boxes, scores[:, None], 0.5)
    with pytest.raises(ValueError, match=r"labels must have shape \[3\], not \[2\]"):
        suppress(boxes, scores, 0.5, torch.zeros(2))
    with pytest.raises(ValueError, match="iou_threshold must be 0 or more"):
        suppress(boxes, scores, -0.1)


@pytest.mark.parametrize("count", [FEW_BOXES, FEW_BOXES + 1])
@pytest.mark.parametrize("threshold", [0.2, 0.6])
def test_few_boxes_and_many_are_suppressed_as_by_torchvision(device, count, threshold):
    generator = torch.Generator().manual_seed(0)
    starts, sides = torch.randint(6, (2, count, 2), generator=generator).float()  # many IoUs lie on the threshold
    boxes, scores, labels = (
        torch.cat([starts, starts + sides], 1),
        torch.rand(count, generator=generator),
        torch.arange(count) % 2,
    )
    expected = torchvision.ops.batched_nms(boxes, scores, labels, threshold)
    assert nms(boxes.to(device), scores.to(device), threshold, labels.to(device)).tolist() == expected.tolist()
