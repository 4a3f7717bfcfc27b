import numpy as np
import pytest

from toolbox.visualization import contact_sheet, side_by_side


def flat(value, width, height):
    return np.full((height, width, 3), value, np.uint8)


def test_pictures_of_different_sizes_lie_whole_in_reading_order():
    sizes = [(30, 20), (10, 40), (25, 25), (50, 10), (8, 8)]
    sheet = contact_sheet([flat(value, *size) for value, size in enumerate(sizes)], columns=3)
    places = [np.argwhere(sheet[..., 0] == value) for value in range(5)]
    assert [len(place) for place in places] == [width * height for width, height in sizes]
    y, x = np.array([place.mean(0) for place in places]).T
    assert y[0] == y[1] == pytest.approx(y[2], abs=0.5)
    assert y[2] < y[3] == y[4]
    assert x[0] == x[3] < x[1] == x[4] < x[2]


def test_side_by_side_leaves_a_gap():
    row = side_by_side(flat(1, 30, 20), flat(2, 30, 20))[0, :, 0]
    assert row.tolist() == [1] * 30 + [255] * 4 + [2] * 30


def test_spare_columns_take_no_room():
    assert contact_sheet([flat(1, 30, 20)], columns=4).shape == (20, 30, 3)


def test_a_sheet_of_nothing_is_refused():
    with pytest.raises(ValueError, match="needs a picture"):
        contact_sheet([], columns=2)
