import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection._utils import BoxCoder

from toolbox.models import coders
from toolbox.models.losses import KLDLoss
from toolbox.models.priors import AnchorGenerator, MlvlPointGenerator
from toolbox.structures import HORIZONTAL, ROTATED

position, side = st.floats(-200, 200), st.floats(10, 200)
rboxes = st.tuples(position, position, side, side, st.floats(-7, 7)).map(lambda box: torch.tensor([box]))


@given(rboxes, rboxes)
@pytest.mark.parametrize("name", [name for name in coders.__all__ if name != "Coder"])
def test_decoding_undoes_encoding(name, box, anchor):
    coder = getattr(coders, name)()
    if coder.box_type is HORIZONTAL:
        box, anchor = ROTATED.enclosing(box), ROTATED.enclosing(anchor)
    reference = anchor if coder.reference == "boxes" else torch.cat([anchor[:, :2], torch.tensor([[8.0]])], 1)
    if coder.reference == "cells":  # a cell of 32 pixels that holds the centre, and its anchor's sides
        cell = HORIZONTAL.centres(box) + torch.tensor([5.0, -9.0])
        reference = torch.cat([cell, torch.tensor([[32.0]]), HORIZONTAL.sizes(anchor)], 1)
    if coder.reference == "framed":  # both lie in an image
        shift = torch.tensor([400, 400, 400, 400] if coder.box_type is HORIZONTAL else [400, 400, 0, 0, 0])
        box, reference = box + shift, torch.cat([anchor + shift, torch.tensor([[900.0, 800]])], 1)
    codes = coder.encode(reference, box)
    assert coder.box_type.overlaps(coder.decode(reference, codes), box).item() > 0.999
    assert codes.shape == (1, coder.code_size)
    assert ("Angle" not in name and "XYWHT" not in name) or abs(codes[0, 4]) <= math.pi / 4 + 1e-5


def test_deltas_equal_torchvision():
    anchors = torch.tensor([[0.0, 0, 20, 10], [5, 8, 45, 90]])
    boxes = torch.tensor([[3.0, 1, 30, 14], [-4, 20, 31, 55]])
    ours = coders.DeltaXYWHBBoxCoder(target_stds=(0.1, 0.1, 0.2, 0.2)).encode(anchors, boxes)
    torch.testing.assert_close(ours, BoxCoder((10, 10, 5, 5)).encode_single(boxes, anchors))


def test_distances_on_paper():
    point = torch.tensor([12.0, 20, 4])
    assert coders.DistancePointBBoxCoder().encode(point, torch.tensor([4.0, 8, 28, 40])).tolist() == [
        2,
        3,
        4,
        5,
    ]
    # Turned 30 degrees clockwise, with the point 8 px from the centre along the width.
    box = torch.tensor([12 - 8 * math.cos(math.pi / 6), 20 - 8 * math.sin(math.pi / 6), 40, 16, math.pi / 6])
    assert coders.DistanceAnglePointCoder().encode(point, box).tolist() == pytest.approx([7, 2, 3, 2, math.pi / 6])


MAPS = [torch.zeros(1, 1, 2, 3), torch.zeros(1, 1, 1, 2)]


def test_anchors_come_by_level_row_column_ratio_scale():
    priors = AnchorGenerator((8, 16), HORIZONTAL, scales_per_octave=2, ratios=(0.25, 1))(MAPS)
    assert priors.counts == (24, 8)
    root = math.sqrt(2)
    expected = torch.tensor([[64, 16], [64 * root, 16 * root], [32, 32], [32 * root, 32 * root]])
    torch.testing.assert_close(HORIZONTAL.sizes(priors.boxes[:4]), expected)
    assert priors.points[::4].tolist() == [
        *([x, y, 8] for y in (0, 8) for x in (0, 8, 16)),
        *([x, 0, 16] for x in (0, 16)),
    ]


def test_rotated_anchors_repeat_for_each_angle():
    priors = AnchorGenerator((8, 16), ROTATED, scales_per_octave=1, ratios=(0.25,), angles=(0, 30))(MAPS)
    torch.testing.assert_close(priors.boxes[2:4], torch.tensor([[8, 0, 64, 16, 0], [8, 0, 64, 16, math.pi / 6]]))


def test_priors_are_cached_by_size_in_bounded_memory():
    generator = MlvlPointGenerator((8, 16), HORIZONTAL)
    first = generator(MAPS)
    assert first.centres[0].tolist() == [4, 4]
    assert generator([x.clone() for x in MAPS]) is first
    for width in range(4, 4 + generator.CACHED_SIZES):
        generator([torch.zeros(1, 1, 2, width), MAPS[1]])
    assert generator(MAPS) is not first


def test_elongation_has_one_code_for_a_box_and_a_gradient_at_a_square():
    coder, anchor = coders.ElongationCoder(), torch.tensor([0.0, 0, 20, 20, 0])
    for box in ([5, -10, 80, 20, math.pi / 4], [5, -10, 20, 80, -math.pi / 4], [5, -10, 80, 20, 5 * math.pi / 4]):
        codes = coder.encode(anchor, torch.tensor(box))
        assert codes.tolist() == pytest.approx([1, -2, math.log(2), 0, math.log(4), 0, 0], abs=1e-5)

    codes = torch.zeros(7, requires_grad=True)
    KLDLoss()(coder.decode(anchor, codes), torch.tensor([0, 0, 40, 10, math.pi / 4])).backward()
    assert codes.grad[4] < -0.05 and abs(codes.grad[3]) < 0.01
