import math
from pathlib import Path

import numpy as np
import pytest
from data.labelled import BOX, boxes_of, coco_document, names_of, picture, split_names, voc_text, write, write_json

from toolbox.data.splits.boxes import read_split
from toolbox.errors import InputError

EDGES = 'xtl="2" ytl="4" xbr="12" ybr="20"'
SHAPES = [
    f'<box label="cat" {EDGES}><attribute name="difficult">true</attribute></box>',
    '<polygon label="cat" points="1,1;9,2;4,8" group_id="1"/>',
    '<mask label="cat" rle="1, 2" left="20" top="1" width="9" height="8" group_id="1"/>',
    '<ellipse label="ant" cx="10" cy="10" rx="5" ry="2"><attribute name="iscrowd">true</attribute></ellipse>',
    '<polyline label="cat" points="1,5;3,2;7,4"/>',
    '<points label="nose" points="1,1"/><tag label="day"/>',
]
TRACK = (
    f'<track id="0" label="cat"><box frame="0" outside="0" {EDGES}/><box frame="1" outside="0" {EDGES}/>'
    f'<box frame="2" outside="1" {EDGES}/></track>'
)


def document(body, kind="task"):
    labels = "<label><name>dog</name></label><label><name>cat</name></label>"
    labels += "<label><name>day</name><type>tag</type></label>"
    size = "<original_size><width>64</width><height>32</height></original_size>"
    meta = f"<meta><{kind}><labels>{labels}</labels>{size}</{kind}></meta>"
    return f"<annotations><version>1.1</version>{meta}{body}</annotations>"


def image(shapes, name="a.jpg", extra=""):
    return f'<image id="0" name="{name}" {extra} width="64" height="32">{shapes}</image>'


def read(tmp_path, body):
    return read_split(write(tmp_path / "annotations.xml", document(body)), need_images=False)


def test_every_kind_of_shape_is_a_box_or_is_counted(tmp_path, caplog):
    labels = read(tmp_path, image("".join(SHAPES)) + image("", "b.jpg"))
    assert boxes_of(labels) == [list(BOX), [1, 1, 29, 9], [5, 8, 15, 12], [1, 2, 7, 5]]
    assert (labels.format, labels.classes, labels.counts.tolist()) == ("cvat", ("dog", "cat", "ant"), [4, 0])
    assert (labels.difficult.tolist(), labels.crowd.tolist()) == ([1, 0, 0, 0], [0, 0, 1, 0])
    for count in ("1 shape(s) were joined", "1 line", "1 <tag>"):
        assert count in caplog.text


def test_a_rotation_is_in_degrees_and_clockwise(tmp_path):
    box = f'<box label="cat" xtl="20" ytl="11" xbr="40" ybr="21" rotation="{math.degrees(math.atan2(3, 4))}"/>'
    labels = read(tmp_path, image(box))
    np.testing.assert_allclose(labels.corners, [[[25, 6], [41, 18], [35, 26], [19, 14]]])
    assert labels.oriented


def test_a_projects_subsets_are_splits_with_their_own_images(tmp_path):
    shapes = {"Train": SHAPES[0], "Validation": SHAPES[3]}
    body = "".join(image(each, "day 1/a.jpg", f'subset="{subset}"') for subset, each in shapes.items())
    write(tmp_path / "annotations.xml", document(body, "project"))
    images = [str(picture(tmp_path / "images" / subset / "day 1/a.jpg")) for subset in shapes]
    assert split_names(tmp_path) == ["train", "validation"]
    splits = [read_split(tmp_path, split) for split in ("train", "val")]
    assert [(*each.paths, *names_of(each)) for each in splits] == [(images[0], "cat"), (images[1], "ant")]


@pytest.mark.parametrize("suffix", [".PNG", ".jpg"])
def test_tracks_label_the_frames_that_they_pass_through(tmp_path, suffix):
    frames = [str(picture(tmp_path / f"images/frame_{frame:06}{suffix}")) for frame in range(3)]
    labels = read(tmp_path, TRACK)
    assert (labels.paths.tolist(), labels.counts.tolist(), boxes_of(labels)) == (frames, [1, 1, 0], [list(BOX)] * 2)


def test_a_video_without_its_frames_says_how_to_get_them(tmp_path, caplog):
    assert read(tmp_path, TRACK).sizes.tolist() == [[64, 32]] * 2
    assert "Export it with 'Save images' on" in caplog.text


def test_a_fault_is_named_by_its_image_and_shape(tmp_path):
    with pytest.raises(InputError, match=r"annotations\.xml, image 1 \(a\.jpg\), shape 2: <box> has no 'ytl'"):
        read(tmp_path, image(SHAPES[0] + '<box label="cat" xtl="1"/>'))


@pytest.mark.parametrize("form", ["coco", "voc"])
@pytest.mark.parametrize(
    ("angle", "corners"), [(90.0, [[15, 7], [15, 17], [-1, 17], [-1, 7]]), (0.0, [[2, 4], [12, 4], [12, 20], [2, 20]])]
)
def test_its_other_exports_hold_the_rotation_among_their_attributes(tmp_path, form, angle, corners):
    if form == "coco":
        labelled = coco_document()
        labelled["annotations"][0]["attributes"] = {"occluded": False, "rotation": angle}
        file = write_json(tmp_path / "instances_default.json", labelled)
    else:
        pairs = (("track_id", 5), ("rotation", angle))
        extra = "".join(f"<attribute><name>{name}</name><value>{value}</value></attribute>" for name, value in pairs)
        file = write(tmp_path / "a.xml", voc_text().replace("</object>", f"<attributes>{extra}</attributes></object>"))
    labels = read_split(file, need_images=False)
    assert (labels.corners.round(6).tolist(), labels.oriented) == ([corners], bool(angle))


def task(tmp_path, body, files, mode="annotation", frames="<size>3</size>"):
    for name in files:
        picture(tmp_path / "images" / name)
    meta = f"<meta><task><mode>{mode}</mode>{frames}</task></meta>"
    labels = read_split(write(tmp_path / "annotations.xml", f"<annotations>{meta}{body}</annotations>"))
    return {Path(path).name: count for path, count in zip(labels.paths, labels.counts.tolist(), strict=True)}


FROM_ONE = [f"frame_00000{n}.jpg" for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("mode", "files"),
    [("annotation", FROM_ONE), ("interpolation", FROM_ONE), ("annotation", ["ant.jpg", "bee.png", "cow.jpg"])],
)
def test_a_frame_is_a_position_among_files_that_cvat_did_not_name(tmp_path, mode, files):
    assert task(tmp_path, TRACK, files, mode) == dict(zip(files, [1, 1, 0], strict=True))


@pytest.mark.parametrize("files", [FROM_ONE[:2], ["1.jpg", "2.jpg", "10.jpg"]])
def test_frames_whose_files_cannot_be_told_are_refused(tmp_path, files):
    with pytest.raises(InputError, match="frames by position"):
        task(tmp_path, TRACK, files)


def test_frames_beyond_a_job_are_not_its_background(tmp_path):
    files = [f"frame_00000{n}.PNG" for n in range(5)]
    assert list(task(tmp_path, TRACK, files, "interpolation")) == files[:3]


def test_tracks_among_images_label_those_by_id(tmp_path):
    body = image("") + image("", "b.jpg").replace('id="0"', 'id="1"') + TRACK
    assert task(tmp_path, body, ["a.jpg", "b.jpg"]) == {"a.jpg": 1, "b.jpg": 1}


def test_frames_between_key_frames_are_not_background(tmp_path):
    track = f'<track label="cat"><box frame="0" {EDGES}/><box frame="2" {EDGES}/></track>'
    with pytest.raises(InputError, match="between its key frames 0 and 2"):
        task(tmp_path, track, FROM_ONE)


def test_a_skeleton_with_tracks_inside_is_left_out(tmp_path):
    skeleton = '<track label="pose"><skeleton frame="2"/><track label="hip"><points frame="2"/></track></track>'
    assert list(task(tmp_path, TRACK + skeleton, FROM_ONE).values()) == [1, 1, 0]
