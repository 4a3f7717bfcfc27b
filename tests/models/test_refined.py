"""The second look at a box."""

import math

import pytest
import torch
from torchvision.ops import box_iou

from toolbox.models.detectors.base import Outputs
from toolbox.models.detectors.refined import _overlaps
from toolbox.models.heads import Candidates
from toolbox.models.heads.edges import EdgeRefiner
from toolbox.registry import MODELS
from toolbox.structures import HORIZONTAL, ROTATED, Targets


def test_the_quick_overlap_is_the_iou_of_boxes_at_one_angle():
    torch.manual_seed(0)
    upright = HORIZONTAL.from_centres(40 * torch.rand(30, 2), 5 + 30 * torch.rand(30, 2))
    torch.testing.assert_close(_overlaps(upright[None])[0], box_iou(upright, upright))
    turned = ROTATED.convert(upright) + torch.tensor([0, 0, 0, 0, 0.6])
    turned[::2, 4] += math.pi / 2
    torch.testing.assert_close(_overlaps(turned[None])[0], ROTATED.overlaps(turned, turned), atol=1e-4, rtol=0)


def test_long_boxes_that_cross_are_not_one_object():
    boxes = torch.tensor([[50.0, 50, 100, 10, 0], [50, 50, 100, 10, 0.5]])
    torch.testing.assert_close(_overlaps(boxes[None])[0], ROTATED.overlaps(boxes, boxes), atol=0.01, rtol=0)


def decoded(boxes, scores, num_boxes):
    """By a refiner that has not learnt, and so moves nothing."""
    backbone, head = {"type": "ResNet", "depth": 18, "base_channels": 4, "out_indices": (1,)}, {"type": "RTMDetHead"}
    spec = {"type": "RefinedDetector", "backbone": backbone, "head": head, "num_boxes": num_boxes}
    model = MODELS.build(spec, classes=["a", "b"])
    model.head.decode = lambda out: Candidates(torch.tensor([scores]), torch.tensor([boxes]).float(), (len(boxes),))
    with torch.no_grad():
        return model.select(model.decode(Outputs([torch.zeros(1, 8, 8, 8)], None, None)))[0]


def test_the_candidates_of_one_object_and_class_are_averaged():
    found = decoded([[0, 0, 10, 10], [0, 0, 10, 12.5], [0, 0, 10, 9]], [[0.8, 0], [0.4, 0], [0, 0.5]], 2)
    votes = 0.8**2, 0.4**2 * 0.8  # a score squared, times the IoU
    assert found.boxes[:, 3].tolist() == pytest.approx([(10 * votes[0] + 12.5 * votes[1]) / sum(votes), 9])


def test_objects_beyond_those_that_get_a_second_look_are_still_found():
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(30)]
    assert sorted(decoded(boxes, [[0.9, 0]] * 30, 2).boxes.tolist()) == boxes


@pytest.mark.parametrize("box_type", [HORIZONTAL, ROTATED])
def test_it_learns_to_find_the_edges_of_objects_that_it_has_not_seen(box_type):
    torch.manual_seed(0)
    cells = torch.stack(torch.meshgrid(torch.arange(48), torch.arange(48), indexing="xy"), 2) * 2 + 1.0

    def scenes():
        boxes = box_type.from_centres(40 + 16 * torch.rand(4, 1, 2), torch.tensor([40, 16]) + 12 * torch.rand(4, 1, 2))
        boxes[..., 4:] = 3 * torch.rand(4, 1, 1)
        return box_type.contains(boxes[:, :, None, None], cells).float(), boxes

    refiner = EdgeRefiner(1, 2, box_type, num_samples=8)
    optimizer = torch.optim.Adam(refiner.parameters(), 3e-3)
    for _ in range(150):
        masks, boxes = scenes()
        targets = Targets.pad(boxes, torch.zeros(4, 1))
        optimizer.zero_grad()
        sum(refiner.loss(masks, Targets(**vars(targets) | {"seeds": torch.randint(2**31, (4,))})).values()).backward()
        optimizer.step()
    masks, boxes = scenes()
    start = boxes + torch.tensor([3, -3, 4, 3, 0.15])[: box_type.dim]
    before, after = (box_type.overlaps(each, boxes, aligned=True) for each in (start, refiner(masks, start)[0]))
    assert before.mean() < 0.75 and after.mean() > 0.83
    assert (refiner(masks, start)[0] - boxes)[..., 4:].abs().sum() < 4 * 0.1
