import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbox.data.straightening import least_turned, straighten
from toolbox.ops import rbox_to_polygon

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)
boxes = st.tuples(*[st.floats(40, 60)] * 2, *[st.floats(2, 50)] * 2, st.floats(-7, 7)).map(np.array)


@pytest.mark.parametrize("quarters", range(4))
def test_a_box_on_whole_pixels_is_copied_and_a_clockwise_turn_is_undone(quarters):
    sides = (10, 20) if quarters % 2 else (20, 10)
    crop = straighten(IMAGE, np.array([15, 12, *sides, quarters * math.pi / 2]))
    assert np.array_equal(crop, np.rot90(IMAGE[7:17, 5:25], quarters))


@settings(max_examples=40)
@given(boxes)
def test_each_pixel_comes_from_its_place_between_the_corners(box):
    centres = np.stack(np.meshgrid(np.arange(100), np.arange(100)), -1).astype(np.float32) + 0.5
    crop = straighten(centres, box)
    first, second, _, last = rbox_to_polygon(torch.tensor(box)).numpy()
    across, down = ((np.arange(count) + 0.5) / count for count in crop.shape[1::-1])
    expected = first + across[:, None] * (second - first) + down[:, None, None] * (last - first)
    assert np.abs(crop - expected).max() < 0.05
    assert np.abs(crop.shape[1::-1] - box[2:4]).max() <= 0.5


def test_an_overhang_repeats_the_edge_and_a_speck_is_a_pixel():
    assert np.array_equal(straighten(IMAGE, np.array([0, 2, 6, 4, 0.0])), IMAGE[:4, [0, 0, 0, 0, 1, 2]])
    assert np.array_equal(straighten(IMAGE, np.array([90, 90, 0.1, 0, 1])), IMAGE[-1:, -1:])


def test_an_image_too_wide_for_opencv():
    wide = np.hstack([np.zeros((40, 40_000, 3), np.uint8), IMAGE])
    assert np.array_equal(straighten(wide, np.array([40_030, 20, 60, 40, 0.0])), IMAGE)


@settings(max_examples=40)
@given(boxes)
def test_the_least_turned_box_is_the_same_rectangle(box):
    (turned,) = least_turned(box[None])
    before, after = (shapely.Polygon(rbox_to_polygon(torch.tensor(b)).numpy()) for b in (box, turned))
    assert before.hausdorff_distance(after) < 1e-6
    assert abs(turned[4]) <= math.pi / 4 + 1e-9
