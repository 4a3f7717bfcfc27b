import itertools
import math

import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from ops.shapely_boxes import aligned_iou, outlines, random_boxes
from torch.testing import assert_close

from toolbox.ops import canonical_rbox, polygon_to_rbox, rbox_to_polygon


def is_canonical(boxes):
    return all(w >= h and -math.pi / 2 <= angle < math.pi / 2 for _, _, w, h, angle in boxes.tolist())


def test_corners_run_clockwise_from_the_top_left():
    corners = rbox_to_polygon(torch.tensor([[10, 20, 8, 4, 0], [10, 20, 8, 4, math.pi / 2]]))
    expected = [[[6.0, 18], [14, 18], [14, 22], [6, 22]], [[12, 16], [12, 24], [8, 24], [8, 16]]]
    assert_close(corners, torch.tensor(expected))


@pytest.mark.parametrize("degrees", [0, 30, 45, 90, -45, -90, 135])
@pytest.mark.parametrize("centre", [0, 20_000])
def test_a_rectangle_survives_the_round_trip_in_every_vertex_order(degrees, centre):
    box = torch.tensor([[centre, centre, 100, 20, math.radians(degrees)]])
    found = polygon_to_rbox(rbox_to_polygon(box)[0][torch.tensor(list(itertools.permutations(range(4))))])
    assert is_canonical(found)
    assert aligned_iou(found, box).min() > (0.999 if centre else 0.99999)


def test_an_upright_square_has_angle_zero():
    square = torch.tensor([[2, 2], [6, 2], [6, 6], [2, 6]])
    for start in range(4):
        assert polygon_to_rbox(square.roll(start, 0)).tolist() == [4, 4, 4, 4, 0]


@given(st.lists(st.tuples(*[st.integers(-3, 3) | st.integers(-500, 500)] * 2), min_size=1, max_size=12))
def test_the_box_is_the_smallest_that_holds_all_points(points):
    box = polygon_to_rbox(torch.tensor([points], dtype=torch.float64))
    cloud = shapely.multipoints(points)
    assert is_canonical(box)
    assert float(box[0, 2] * box[0, 3]) == pytest.approx(shapely.oriented_envelope(cloud).area, abs=1e-6)
    assert outlines(box + torch.tensor([0, 0, 1e-3, 1e-3, 0]))[0].covers(cloud)


def test_batches_of_float32_clouds_match_shapely():
    points = torch.rand(4, 50, 9, 2, generator=torch.Generator().manual_seed(0)) * 100
    expected = shapely.area(shapely.oriented_envelope(shapely.multipoints(points.numpy())))
    assert_close(polygon_to_rbox(points)[..., 2:4].prod(-1), torch.from_numpy(expected).float(), rtol=1e-5, atol=0)


def test_points_on_a_line_or_a_spot_give_a_flat_box():
    points = torch.tensor([[[3, 4], [0, 0], [6, 8], [3, 4]], [[7, 9]] * 4])
    assert_close(polygon_to_rbox(points), torch.tensor([[3, 4, 10, 0, math.atan2(4, 3)], [7, 9, 0, 0, 0]]))


def test_a_thin_box_stretched_in_width_follows_its_long_axis():
    corners = rbox_to_polygon(torch.tensor([0, 0, 200, 2, math.pi / 4])) * torch.tensor([2, 1])
    assert math.degrees(polygon_to_rbox(corners)[4]) == pytest.approx(26.6, abs=0.1)


def test_empty_inputs_keep_their_leading_shape():
    assert polygon_to_rbox(torch.ones(2, 0, 4, 2)).shape == (2, 0, 5)
    assert polygon_to_rbox(torch.ones(0, 0, 2)).shape == (0, 5)
    assert rbox_to_polygon(torch.ones(0, 5)).shape == (0, 4, 2)
    assert canonical_rbox(torch.ones(0, 5)).shape == (0, 5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_the_canonical_form_is_the_same_rectangle_and_survives_rounding(dtype):
    nudges = torch.tensor([-1e-7, -1e-12, 0, 1e-12, 1e-7], dtype=torch.float64)
    boundaries = (torch.arange(-8, 9, dtype=torch.float64)[:, None] * math.pi / 2 + nudges).flatten()
    boxes = random_boxes(300, 0)
    boxes[:170, 4] = boundaries.repeat(2)
    boxes = boxes.to(dtype)
    before = boxes.clone()
    canonical = canonical_rbox(boxes)
    assert is_canonical(canonical) and is_canonical(canonical.float())
    assert aligned_iou(canonical, boxes).min() > 0.9999
    assert torch.equal(canonical_rbox(canonical), canonical) and torch.equal(boxes, before)


@pytest.mark.parametrize(
    ("convert", "shape"),
    [
        (rbox_to_polygon, (3, 4)),
        (canonical_rbox, (3, 4)),
        (polygon_to_rbox, (3, 8)),
        (polygon_to_rbox, (3, 0, 2)),
    ],
)
def test_wrong_shapes_are_refused(convert, shape):
    with pytest.raises(ValueError, match="shape"):
        convert(torch.ones(shape))
