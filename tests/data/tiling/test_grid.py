import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbox.data.tiling import Tile, Tiling


def test_tiles_step_by_size_less_overlap_and_the_last_ends_at_the_border():
    assert [tile.window for tile in Tiling(1024).tiles((2000, 1024))] == [
        (0, 0, 1024, 1024),
        (824, 0, 1848, 1024),
        (976, 0, 2000, 1024),
    ]


def test_the_default_overlap_is_in_proportion():
    assert [Tiling(size).overlap for size in (1024, 512, 256)] == [200, 100, 50]


def test_an_image_smaller_than_a_tile_gives_one_tile():
    assert Tiling(1024).tiles((300, 20)) == [Tile((0, 0, 300, 20))]


@given(st.integers(1, 200), st.integers(1, 200), st.integers(16, 64), st.sampled_from([0.3, 0.5, 1, 1.5]))
def test_tiles_cover_the_image_and_none_exceeds_the_size(width, height, size, scale):
    image = np.zeros((height, width, 3), np.uint8)
    for tile in Tiling(size, scales=[scale]).tiles((width, height)):
        x1, y1, x2, y2 = tile.window
        assert tile.cut(image).shape == (*tile.size[::-1], 3)
        assert max(tile.size) <= size and x2 <= width and y2 <= height
        image[y1:y2, x1:x2] = 1
    assert image.all()


def test_an_unscaled_tile_is_a_view():
    image = np.zeros((50, 50, 3), np.uint8)
    assert np.shares_memory(Tile((10, 10, 30, 30)).cut(image), image)


@pytest.mark.parametrize("scale", [0.5, 1, 1.7])
def test_pixels_and_points_move_together(scale):
    image = np.zeros((200, 200, 3), np.uint8)
    image[60:80, 100:140] = 255
    tile = Tile((30, 20, 181, 121), scale)
    weights = tile.cut(image)[..., 0]
    centre = [np.average(axis + 0.5, weights=weights) for axis in np.indices(weights.shape)[::-1]]
    assert tile.locate(np.array([120, 70])) == pytest.approx(centre, abs=0.05)
    assert tile.matrix.numpy() @ [*centre, 1] == pytest.approx([120, 70, 1], abs=0.1)


@pytest.mark.parametrize(
    "bad",
    [{"size": 0}, {"overlap": 64}, {"overlap": -1}, {"scales": []}, {"scales": [0]}, {"merge_iou": 1.5}],
)
def test_bad_values_are_refused_by_name(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Tiling(**{"size": 64} | bad)
