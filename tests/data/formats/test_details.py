"""Masks and keypoints in each format, and on their way between formats."""

import base64
import json

import cv2
import numpy as np
import pytest
import shapely
import yaml
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from runs.arrows import NAMES, write_arrows

from toolbox.data.formats import open_dataset
from toolbox.data.splits.boxes import read_split
from toolbox.data.tiling import Tiling, tile_dataset
from toolbox.data.writers.conversion import convert_dataset
from toolbox.errors import InputError
from toolbox.structures.skeleton import COCO_NAMES, Skeleton

# A frame with a hole, and a piece apart from it.
PIXELS = np.zeros((32, 64), bool)
PIXELS[4:20, 10:30], PIXELS[8:12, 15:22], PIXELS[22:26, 40:45] = True, False, True
BOX = PIXELS[4:26, 10:45]


def put(root, name, content):
    root.mkdir(exist_ok=True)
    cv2.imwrite(str(root / "a.png"), np.zeros((32, 64, 3), np.uint8))
    (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def coco(root, rows, **category):
    images = [{"id": 1, "file_name": "a.png", "width": 64, "height": 32}]
    rows = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 4, 35, 22]} | row for row in rows]
    return put(
        root,
        "labels.json",
        {"images": images, "annotations": rows, "categories": [{"id": 1, "name": "cat", **category}]},
    )


def cvat(root, shapes, labels=""):
    meta = f"<meta><task><labels>{labels}</labels></task></meta>"
    return put(
        root,
        "annotations.xml",
        f'<annotations>{meta}<image name="a.png" width="64" height="32">{shapes}</image></annotations>',
    )


def labelme(root, shapes):
    return put(root, "a.json", {"imagePath": "a.png", "shapes": shapes})


def as_coco(root):
    rle = coco_mask.encode(np.asfortranarray(PIXELS, np.uint8))
    return coco(root, [{"segmentation": {"size": [32, 64], "counts": rle["counts"].decode()}}])


def as_cvat(root):
    changes = np.flatnonzero(np.diff(BOX.ravel(), prepend=False))
    runs = ", ".join(map(str, np.diff(changes, prepend=0, append=BOX.size)))
    return cvat(root, f'<mask label="cat" rle="{runs}" left="10" top="4" width="35" height="22"/>')


def as_labelme(root):
    png = base64.b64encode(cv2.imencode(".png", BOX[:16, :20].astype(np.uint8))[1]).decode()
    frame = {"shape_type": "mask", "points": [[10, 4], [29, 19]], "mask": png}
    piece = {"points": [[40, 22], [45, 22], [45, 26], [40, 26]]}
    return labelme(root, [{"label": "cat", "group_id": 3} | shape for shape in (frame, piece)])


def pixels_in(path):
    (mask,) = read_split(path, detailed=True).fields["mask"].values
    return np.asarray(mask.moved(np.eye(3), (64, 32)))


@pytest.mark.parametrize("save", [as_coco, as_cvat, as_labelme])
def test_pieces_and_holes_stay_whole_through_reading_and_converting(tmp_path, save):
    source = save(tmp_path / "in")
    assert np.array_equal(pixels_in(source), PIXELS)
    assert not read_split(source).fields
    for to in ("coco", "yolo-seg"):
        convert_dataset(source, tmp_path / to, to)
        assert np.array_equal(pixels_in(tmp_path / to), PIXELS)
    theirs = COCO(tmp_path / "coco/annotations.json")
    assert np.array_equal(theirs.annToMask(theirs.anns[1]), PIXELS)


def test_a_conversion_says_what_it_loses_and_what_would_keep_it(tbx, tmp_path):
    source = write_arrows(tmp_path / "in")
    error = tbx("data", "convert", source, tmp_path / "boxes", "--to", "yolo")[2]
    assert "cannot hold masks, so 26 object(s)" in error and "coco and yolo-pose would keep" in error
    status, _, error = tbx("data", "convert", tmp_path / "boxes", tmp_path / "out", "--to", "yolo-seg")
    assert status == 2 and "no object has the mask" in error


def test_masks_give_rotated_boxes_in_a_conversion(tmp_path):
    turned = [[25, 6], [41, 18], [35, 26], [19, 14]]
    source = coco(
        tmp_path / "in", [{"bbox": [19, 6, 22, 20], "segmentation": [[25, 6, 33, 12, *np.ravel(turned[1:]).tolist()]]}]
    )
    convert_dataset(source, tmp_path / "out", "dota")
    np.testing.assert_allclose(sorted(read_split(tmp_path / "out").corners[0].tolist()), sorted(turned), atol=1e-3)


def test_keypoints_keep_their_names_and_pairs_through_yolo_and_back(tmp_path):
    source = write_arrows(tmp_path / "in")
    convert_dataset(source, tmp_path / "yolo", "yolo-pose")
    settings = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())
    assert (settings["kpt_shape"], settings["flip_idx"]) == ([3, 3], [0, 2, 1])
    convert_dataset(tmp_path / "yolo", tmp_path / "coco", "coco")
    before, after = (COCO(root / "val.json") for root in (source, tmp_path / "coco"))
    assert after.cats[0]["keypoints"] == NAMES
    np.testing.assert_allclose(*([row["keypoints"] for row in own.anns.values()] for own in (before, after)), atol=1e-5)


def test_yolo_points_without_flags_are_labelled_unless_at_the_origin(tmp_path):
    put(tmp_path, "a.txt", "0 0.5 0.5 0.5 0.5 0.25 0.5 0 0")
    put(tmp_path, "data.yaml", "names: [cat]\nkpt_shape: [2, 2]\nflip_idx: [1, 0]")
    points = read_split(tmp_path, detailed=True).fields["keypoints"]
    assert (points.values.tolist(), points.skeleton.mirror()) == ([[[16, 16, 2], [0, 0, 0]]], [1, 0])
    put(tmp_path, "data.yaml", "names: [cat]\nkpt_shape: [2, 2]\nflip_idx: [1, 2]")
    with pytest.raises(InputError, match="data.yaml: flip_idx must pair the numbers 0 to 1"):
        read_split(tmp_path)


SVG = (
    '<line data-node-from="1" data-node-to="2"></line><circle data-node-id="1" data-label-name="tail"></circle>'
    '<circle data-node-id="2" data-label-name="head"></circle>'
)
SUBLABELS = "".join(
    f"<label><name>{n}</name><type>points</type><parent>fish</parent></label>" for n in ("tail", "head", "fin")
)
FISH = f"<label><name>fish</name><type>skeleton</type><svg>{SVG.replace('<', '&lt;')}</svg></label>{SUBLABELS}"
JOINTS = '<points label="head" points="40,10" occluded="1"/><points label="tail" points="10,20"/>'
JOINTS += '<points label="fin" points="0,0" outside="1"/>'


@pytest.mark.parametrize(
    ("box", "name", "edges"),
    [
        ("", "fish", [7, 7, 43, 23]),
        ('<box label="cod" xtl="1" ytl="2" xbr="50" ybr="30" group_id="1"/>', "cod", [1, 2, 50, 30]),
    ],
)
def test_a_cvat_skeleton_is_an_object_unless_its_group_has_one(tmp_path, box, name, edges):
    labels = read_split(
        cvat(tmp_path, f'<skeleton label="fish" group_id="1">{JOINTS}</skeleton>{box}', FISH), detailed=True
    )
    assert (labels.classes, np.ravel(labels.bounds).tolist()) == ((name,), edges)
    points = labels.fields["keypoints"]
    assert points.values.tolist() == [[[10, 20, 2], [40, 10, 1], [0, 0, 0]]]
    assert (points.skeleton.names, points.skeleton.edges) == (("tail", "head", "fin"), ((0, 1),))


def test_labelme_points_go_to_their_group_or_to_the_one_box_that_holds_them(tmp_path, caplog):
    def shape(label, points, group=None):
        return {
            "label": label,
            "points": points,
            "group_id": group,
            "shape_type": "point" if len(points) == 1 else "rectangle",
        }

    points = [shape("tail", [[25, 5]], 7), shape("head", [[50, 5]]), shape("head", [[26, 6]]), shape("head", [[2, 30]])]
    boxes = [shape("fish", [[0, 0], [30, 20]], 7), shape("fish", [[20, 0], [60, 20]])]
    found = read_split(labelme(tmp_path, points + boxes), detailed=True).fields["keypoints"]
    assert found.values.tolist() == [[[0, 0, 0], [25, 5, 2]], [[50, 5, 2], [0, 0, 0]]]
    assert "2 point(s) are of no one object" in caplog.text


def test_a_circle_is_a_round_mask(tmp_path):
    circle = {"label": "cell", "shape_type": "circle", "points": [[20, 16], [30, 16]]}
    assert pixels_in(labelme(tmp_path, [circle])).sum() == pytest.approx(np.pi * 100, rel=0.03)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"segmentation": [[1, 2, 3, 4, 5]]}, r"annotations\[0\].segmentation: .* odd count"),
        ({"segmentation": [[1, 2, 3, 4, 5, None]]}, r"annotations\[0\].segmentation: expected numbers"),
        ({"segmentation": {"size": [32, 64], "counts": [5, 5]}}, "do not add up to 32 x 64"),
        ({"keypoints": [1, 2, 2]}, r"annotations\[0\].keypoints: .* each of the 2 points"),
    ],
)
def test_a_damaged_mask_or_pose_is_named_and_does_not_stop_boxes(tmp_path, row, message):
    coco(tmp_path, [row], keypoints=["a", "b"])
    with pytest.raises(InputError, match=message):
        read_split(tmp_path, detailed=True)
    assert len(read_split(tmp_path).labels) == 1


def test_a_check_counts_them_and_finds_those_that_left_their_box(tbx, tmp_path):
    rows = [
        {"bbox": [1, 1, 8, 8], "segmentation": [[40, 20, 50, 20, 45, 30]]},
        {"bbox": [2, 2, 8, 8], "keypoints": [60, 30, 2]},
    ]
    found = json.loads(tbx("data", "check", coco(tmp_path / "in", rows), "--json")[1])
    assert found["splits"]["all"]["fields"] == {"mask": 1, "keypoints": 1}
    assert {each["kind"] for each in found["problems"]} >= {"missing_mask", "mask_outside_box", "point_outside_box"}


def test_tiles_hold_what_shapely_finds_in_their_windows(tmp_path):
    outline = [[5, 5], [60, 8], [58, 28], [30, 15], [6, 27]]
    source = coco(tmp_path / "in", [{"bbox": [5, 5, 55, 23], "segmentation": [np.ravel(outline).tolist()]}])
    tile_dataset(source, tmp_path / "out", Tiling(32, 0))
    masks = read_split(tmp_path / "out", detailed=True).fields["mask"].values
    areas = [(shapely.Polygon(outline) & shapely.box(x, 0, x + 32, 32)).area for x in (0, 32)]
    assert [mask.geometry().area for mask in masks] == pytest.approx(areas, abs=0.1)


def test_the_real_sets_have_one_for_every_object(public_data):
    facades, tubes = (read_split(public_data / name, "val", detailed=True) for name in ("facades", "tubes"))
    assert (facades.fields["mask"].labelled.sum(), tubes.fields["keypoints"].values.shape) == (2028, (41, 2, 3))
    assert (tubes.fields["keypoints"].skeleton.names, list(tubes.fields)) == (("head", "tail"), ["keypoints"])


def test_polygons_without_boxes_are_tiled_and_rotated_boxes_stay_rotated(tmp_path):
    pentagon = {"label": "cat", "points": [[5, 5], [60, 8], [58, 28], [30, 15], [6, 27]]}
    turned = [{"label": "cat", "points": [[25, 6], [41, 18], [35, 26], [19, 14]], "group_id": n} for n in range(20)]
    point = {"label": "nose", "points": [[30, 16]], "shape_type": "point", "group_id": 0}
    for name, shapes in (("coco", [pentagon]), ("dota", [pentagon, *turned, point])):
        tile_dataset(labelme(tmp_path / name, shapes), tmp_path / f"{name}_tiles", Tiling(32, 0))
        assert read_split(tmp_path / f"{name}_tiles").format == name


def test_run_lengths_that_lie_on_their_box_ignore_a_stale_size(tmp_path):
    document = json.loads((file := as_coco(tmp_path) / "labels.json").read_text())
    document["images"][0] |= {"width": 640, "height": 320}
    file.write_text(json.dumps(document))
    (mask,) = open_dataset(tmp_path, detailed=True).read("all").fields["mask"].values
    assert mask.window == (10, 4, 45, 26)


def test_the_form_of_keypoints_does_not_depend_on_the_classes_in_a_split(tmp_path):
    document = json.loads(
        (file := coco(tmp_path, [{"keypoints": [11, 5, 2]}], keypoints=["a"]) / "labels.json").read_text()
    )
    document["categories"].append({"id": 2, "name": "dog", "keypoints": ["b", "c"]})
    file.write_text(json.dumps(document))
    points = read_split(tmp_path, detailed=True).fields["keypoints"]
    assert (points.skeleton.names, points.values.tolist()) == (("0", "1"), [[[11, 5, 2], [0, 0, 0]]])


def test_a_stray_point_does_not_make_a_converted_set_one_of_keypoints(tmp_path):
    rows = [{"keypoints": [11, 5, 2]}, *[{"bbox": [n, 1, 5, 5]} for n in range(5)]]
    convert_dataset(coco(tmp_path / "in", rows), tmp_path / "out", "coco")
    labels = read_split(tmp_path / "out", detailed=True)
    assert (labels.fields["keypoints"].labelled.sum(), labels.usual_details()) == (1, [])


def test_damaged_masks_do_not_stop_a_conversion_of_boxes(tmp_path, caplog):
    source = coco(tmp_path / "in", [{"segmentation": [[1, 2, 3]]}, {"segmentation": [None]}])
    assert len(convert_dataset(source, tmp_path / "out", "voc")["all"].labels) == 2
    assert "annotations[0].segmentation" in caplog.text


GROUPED = {
    "box": ('<box label="cat" group_id="1" xtl="8" ytl="2" xbr="40" ybr="30"/>', "rectangle", [[8, 2], [40, 30]]),
    "polygon": (
        '<polygon label="cat" group_id="1" points="10,4;30,4;30,14;20,14;20,24;10,24"/>',
        "polygon",
        [[10, 4], [30, 4], [30, 14], [20, 14], [20, 24], [10, 24]],
    ),
    "point": ('<points label="cat" group_id="1" points="12,6"/>', "point", [[12, 6]]),
}


@pytest.mark.parametrize("tool", ["cvat", "labelme"])
@pytest.mark.parametrize(
    ("order", "count"), [("box polygon point", 1), ("point polygon box", 1), ("box polygon box", 2)]
)
def test_a_box_and_an_outline_of_one_group_are_one_object(tmp_path, tool, order, count):
    shapes = [GROUPED[name] for name in order.split()]
    if tool == "cvat":
        root = cvat(tmp_path, "".join(shape[0] for shape in shapes))
    else:
        root = labelme(tmp_path, [{"label": "cat", "group_id": 1, "shape_type": a, "points": b} for _, a, b in shapes])
    labels = read_split(root, detailed=True)
    assert np.hstack(labels.bounds).tolist() == [[8, 2, 40, 30]] * count
    assert labels.fields["mask"].values[0].geometry().area == 300
    assert ("keypoints" in labels.fields) == ("point" in order)


@pytest.mark.parametrize("to", ["cvat", "labelme"])
def test_cocos_points_come_back_from_a_tool_in_order_with_their_flags_and_sigmas(tmp_path, caplog, to):
    points = [[11 + at, 5 + at, 1 + at % 2] for at in range(17)]
    source = coco(tmp_path / "in", [{"keypoints": np.ravel(points).tolist()}], keypoints=COCO_NAMES, skeleton=[[1, 2]])
    convert_dataset(source, tmp_path / "out", to)
    labels = read_split(tmp_path / "out", detailed=True)
    assert labels.classes == ("cat",) and labels.fields["keypoints"].values.tolist() == [points]
    assert "the keypoints' order, edges" in caplog.text
    sigmas = dict(zip(sorted(COCO_NAMES), Skeleton(sorted(COCO_NAMES)).tolerances(), strict=True))
    assert (sigmas["left_ankle"], sigmas["nose"], sigmas["right_hip"]) == (0.089, 0.026, 0.107)


@pytest.mark.parametrize("to", ["coco", "yolo-seg"])
def test_polygons_that_all_have_four_corners_are_converted_as_masks(tmp_path, to):
    corners = [[10, 4], [40, 8], [36, 28], [12, 20]]
    convert_dataset(labelme(tmp_path / "in", [{"label": "cat", "points": corners}]), tmp_path / "out", to)
    dataset = open_dataset(tmp_path / "out", detailed=True)
    (mask,) = dataset.read(next(iter(dataset.splits))).with_masks().fields["mask"].values
    assert mask.geometry().area == pytest.approx(shapely.Polygon(corners).area, rel=1e-3)


def test_yolo_keeps_two_objects_in_one_box_and_says_which_points_it_cannot_hold(tmp_path, caplog):
    rows = [{"id": 1, "keypoints": [16, 8, 2, 80, 8, 2]}, {"id": 2, "keypoints": [32, 16, 1, 64, 16, 2]}]
    convert_dataset(coco(tmp_path / "in", rows, keypoints=["a", "b"]), tmp_path / "out", "yolo-pose")
    lines = np.loadtxt(next((tmp_path / "out").rglob("labels/a.txt")))
    assert lines[:, 5:].tolist() == [[0.25, 0.25, 2, 0, 0, 0], [0.5, 0.5, 1, 1, 0.5, 2]]
    assert "keypoints outside the image, so 1 object(s)" in caplog.text


@pytest.mark.parametrize("step", [1, -1])
def test_a_box_joins_its_outline_with_its_flags_and_leaves_it_its_angle(tmp_path, step):
    outline = {"points": [[10, 14], [20, 4], [30, 14], [25, 19], [20, 24]]}
    box = {"shape_type": "rectangle", "points": [[8, 2], [32, 26]], "flags": {"iscrowd": True, "difficult": True}}
    labels = read_split(labelme(tmp_path, [{"label": "cat", "group_id": 1} | each for each in [outline, box][::step]]))
    assert labels.crowd.tolist() == labels.difficult.tolist() == [True]
    assert shapely.Polygon(labels.rotated().corners[0]).area == pytest.approx(200)
