import pickle

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask
from torchvision.models.detection.roi_heads import paste_masks_in_image

from toolbox.structures import Mask, Masks
from toolbox.structures.regions import translation

PIXELS = arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12)))
POINTS = st.lists(st.tuples(st.integers(-60, 260), st.integers(-60, 260)), min_size=3, max_size=8)


def encoded(pixels):
    rle = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


@given(PIXELS, st.sampled_from([1, 37]))
def test_run_lengths_are_read_and_written_as_pycocotools_does(pixels, zoom):
    pixels = pixels.repeat(zoom, 0).repeat(zoom, 1)
    mask = Mask.from_coco(encoded(pixels))
    assert np.array_equal(mask, pixels)
    assert mask.to_rle() == Mask.of_pixels(pixels, size=pixels.shape[::-1]).to_rle() == encoded(pixels)


@given(PIXELS)
def test_an_outline_keeps_every_piece_and_hole(pixels):
    mask = Mask.of_pixels(pixels, size=pixels.shape[::-1])
    assert mask.geometry().area == pixels.sum()
    again = Mask.from_outline([ring.tolist() for ring in mask.outline()]).moved(np.eye(3), mask.size)
    assert np.array_equal(again, pixels)
    assert again.to_rle() == encoded(pixels)


@given(POINTS)
def test_a_polygon_holds_the_pixels_whose_centres_shapely_finds_in_it(points):
    ring = np.array(points) / 10 + (0.013, 0.027)
    mask = Mask.from_coco([ring.ravel().tolist()]).moved(np.eye(3), (20, 16))
    x, y = np.meshgrid(np.arange(20) + 0.5, np.arange(16) + 0.5)
    polygon = shapely.Polygon(ring)
    clear = shapely.distance(polygon.exterior, shapely.points(x, y)) > 1e-6
    assert np.array_equal(np.asarray(mask)[clear], shapely.contains_xy(polygon, x, y)[clear])
    assert np.array_equal(np.asarray(mask.trimmed())[clear], np.asarray(mask)[clear])


@pytest.mark.parametrize("value", [[[0, 0, 40, 0, 40, 40, 0, 40]], encoded(np.ones((40, 40)))])
def test_what_a_crop_cuts_off_does_not_come_back(value):
    cropped = Mask.from_coco(value).moved(translation(-10, -10), (20, 20))
    padded = cropped.moved(translation(30, 30), (100, 100))
    assert (padded.window, padded.area) == ((30, 30, 50, 50), 400)


def test_a_models_grid_lies_on_its_box_as_in_torchvision():
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, 28)] * 2, indexing="ij")
    grids = (8 * (0.6 - (x - 0.2).square() - 2 * y.square())).sigmoid()[None]
    boxes = torch.tensor([[30.0, 20, 230, 150]])
    (mask,) = Masks.from_output(grids, boxes, {}).transformed(torch.eye(3).double(), (260, 180)).values
    theirs = (paste_masks_in_image(grids[None], boxes, (180, 260))[0, 0] >= 0.5).numpy()
    assert (np.asarray(mask) & theirs).sum() / (np.asarray(mask) | theirs).sum() > 0.97


def test_a_target_and_an_output_share_the_frame_of_a_rotated_box():
    box = torch.tensor([[50.0, 40, 60, 20, torch.pi / 2]])  # its width points down, and its height to the left
    corner = Masks.from_json([[[50, 10, 60, 10, 60, 40, 50, 40]], None])  # the top right quarter
    grid, unlabelled = corner.target(box.repeat(2, 1))
    assert grid[:28, :28].all() and grid.sum() == 28 * 28 and unlabelled.isnan().all()
    (back,) = Masks.from_output(grid[None], box, {}).transformed(torch.eye(3).double(), (100, 100)).values
    assert np.asarray(back)[10:40, 50:60].all() and back.area == 300


def test_a_mask_takes_no_memory_for_its_image():
    mask = Mask.of_pixels(np.ones((10, 10)), 30_000, 40_000, (50_000, 50_000))
    assert len(pickle.dumps(mask)) < 1000
    assert (mask.window, mask.crop().shape) == ((30_000, 40_000, 30_010, 40_010), (10, 10))


@given(st.text("0123456789:;<=>?@ABOPQ`ano~é", max_size=12))
def test_damaged_run_lengths_are_refused_or_add_up(counts):
    try:
        mask = Mask.from_coco({"size": [3, 4], "counts": counts})
    except ValueError as error:
        assert "do not add up to 3 x 4" in str(error)
    else:
        assert np.asarray(mask).shape == (3, 4)
