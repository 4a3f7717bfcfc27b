import base64
from pathlib import Path

import pytest
from data.labelled import BOX, boxes_of, names_of, picture, write_json

from toolbox.data.splits.boxes import read_split
from toolbox.errors import InputError


def shape(kind, points, label="cat", **others):
    return {"label": label, "shape_type": kind, "points": points, **others}


DIAMOND = [[10, 0], [20, 10], [10, 20], [0, 10]]
SHAPES = [
    shape("rectangle", [[12, 4], [2, 20]]),
    shape("polygon", [[1, 1], [9, 2], [4, 8]], group_id=0),
    shape("polygon", [[20, 1], [29, 2], [24, 9]], group_id=0),
    shape("polygon", DIAMOND, "dog", group_id=0),
    shape("circle", [[10, 10], [13, 14]]),
    shape("linestrip", [[1, 5], [3, 2], [7, 4]]),
    shape("mask", [[3, 3], [8, 9]]),
    shape("point", [[1, 1]], "nose"),
    shape("polygon", DIAMOND, "__ignore__"),
]


def read(tmp_path, shapes, **others):
    picture(tmp_path / "a.jpg")
    write_json(tmp_path / "a.json", {"shapes": shapes, "imagePath": "C:\\old\\a.jpg", **others})
    return read_split(tmp_path)


def test_every_kind_of_shape_is_a_box_or_is_counted(tmp_path, caplog):
    labels = read(tmp_path, SHAPES)
    assert boxes_of(labels) == [list(BOX), [1, 1, 29, 9], [0, 0, 20, 20], [5, 5, 15, 15], [1, 2, 7, 5], [3, 3, 8, 9]]
    assert (labels.format, labels.classes, labels.oriented) == ("labelme", ("cat", "dog"), True)
    for count in (
        "1 shape(s) were joined",
        "1 line",
        "1 point",
        "called __ignore__",
    ):
        assert count in caplog.text
    assert "inverted" not in caplog.text


@pytest.mark.parametrize("kind", ["rotation", "oriented_rectangle", "polygon", None, "ellipse", "rectangle"])
def test_four_corners_stay_rotated(tmp_path, kind):
    labels = read(tmp_path, [shape(kind, DIAMOND, difficult="true")])
    assert (labels.corners.tolist(), labels.oriented, labels.difficult.tolist()) == ([DIAMOND], True, [True])


def test_rectangles_in_one_group_are_still_two_objects(tmp_path):
    assert names_of(read(tmp_path, [SHAPES[0] | {"group_id": 1}] * 2)) == ["cat", "cat"]


@pytest.mark.parametrize("stated", ["a.png", "../../up.png", ""])
def test_an_embedded_image_serves_when_the_file_is_gone(tmp_path, own_cache, stated):
    image = picture(tmp_path / "gone.png", (40, 30))
    content = image.read_bytes()
    image.unlink()
    document = {"imageData": base64.b64encode(content).decode(), "imagePath": stated, "shapes": SHAPES[:1]}
    labels = read_split(write_json(tmp_path / "a.json", document).parent)
    (path,) = map(Path, labels.paths)
    assert (path.read_bytes(), path.is_relative_to(own_cache), labels.sizes.tolist()) == (content, True, [[40, 30]])
    assert [each.name for each in tmp_path.iterdir()] == ["a.json"]


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (shape("blob", DIAMOND), r"\.shape_type: 'blob' is not one of"),
        (shape("rectangle", [[1, 1]]), r"\.points: 1 point\(s\) do not make a rectangle"),
        (shape("polygon", [1, 2, 3, 4]), r"\.points: expected a list of \[x, y\]"),
        (shape("polygon", DIAMOND, " "), r"\.label: expected a name"),
    ],
)
def test_a_fault_is_named_by_its_shape(tmp_path, faulty, message):
    with pytest.raises(InputError, match=rf"a\.json, shapes\[1\]{message}"):
        read(tmp_path, [SHAPES[0], faulty])


def test_marks_are_read_among_flags_and_attributes(tmp_path):
    labels = read(tmp_path, [SHAPES[0] | {"flags": {"iscrowd": True}}, SHAPES[0] | {"attributes": {"ignore": 1}}])
    assert (labels.crowd.tolist(), labels.difficult.tolist()) == ([True, False], [False, True])


def test_an_angle_beside_two_corners_is_not_passed_over(tmp_path):
    with pytest.raises(InputError, match=r"shapes\[0\]\.rotation: an upright rectangle has an angle"):
        read(tmp_path, [SHAPES[0] | {"rotation": 30}])


def test_the_stated_path_is_followed_however_it_is_spelt(tmp_path):
    image = picture(tmp_path / "far/away/Photos/caf\u00e9.JPG")
    document = {"shapes": SHAPES[:1], "imagePath": "..\\far\\away\\photos\\CAFE\u0301.jpg"}
    assert read_split(write_json(tmp_path / "labels/caf\u00e9.json", document)).paths.tolist() == [str(image)]
