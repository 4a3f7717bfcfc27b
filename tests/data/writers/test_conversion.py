import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
import yaml
from data.labelled import (
    BOX,
    boxes_of,
    coco_document,
    names_of,
    picture,
    split_names,
    voc_text,
    voc_tree,
    write,
    write_json,
)
from data.writers.generated import annotations
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from toolbox.data.formats.outlines import rotated_corners
from toolbox.data.io.images import read_image
from toolbox.data.splits.boxes import read_split
from toolbox.data.writers.conversion import TARGETS, convert_dataset
from toolbox.data.writers.fitting import fit_labels
from toolbox.errors import InputError

OF_BOXES = [name for name, target in TARGETS.items() if not target.needs]
every_target = pytest.mark.parametrize("to", OF_BOXES)

YOLO_LOSSES = ["crowds, so 1 ", "difficult flags, so 1 ", "1 object(s) are dropped", "1 object(s) are clipped"]
ODD_NAMES = ["<script>", "=1+1", "[red]", "0", "1", "null", "no", "1e3", "a&b", "#", "'", "猫", "!!int", "*a"]
NAME = st.sampled_from(ODD_NAMES) | st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1, max_size=4)
SIDE = st.floats(0.5, 14)
OBJECT = st.tuples(st.floats(10, 54), st.floats(10, 22), SIDE, SIDE, st.floats(-4, 4), NAME, st.booleans())
IMAGES = st.lists(st.lists(OBJECT, max_size=3, unique_by=lambda each: round(each[0])), min_size=1, max_size=2)
SPLITS = st.sampled_from([["all"], ["train"], ["train", "val"], ["test", "test_inshore", "train", "trainval"]])


def save(root, split, images, rotated):
    """Writes COCO or DOTA by hand, and returns each object's corners."""
    home = root if split == "all" else root / split
    document, corners = coco_document([f"{n}.jpg" for n in range(len(images))]), []
    names = sorted({each[5] for objects in images for each in objects})
    document |= {"annotations": [], "categories": [{"id": 7 * n, "name": name} for n, name in enumerate(names)]}
    for image, objects in enumerate(images):
        picture(home / f"images/{image}.jpg")
        lines = []
        for x, y, w, h, angle, name, hard in objects:
            corners.append(rotated_corners(x, y, w, h, angle * rotated))
            lines.append(f"{' '.join(map(repr, corners[-1]))} {name} {int(hard)}\n")
            entry = {"image_id": image, "category_id": 7 * names.index(name), "difficult": hard}
            document["annotations"].append(entry | {"bbox": [x - w / 2, y - h / 2, w, h]})
        if rotated:
            write(home / f"labelTxt/{image}.txt", "".join(lines))
    if not rotated:
        write_json(root / f"{split}.json", document)
    return np.reshape(corners, (-1, 4, 2))


@every_target
@settings(max_examples=settings().max_examples // 8)
@given(splits=SPLITS, data=st.data())
def test_every_format_reads_back_what_it_holds(tmp_path_factory, to, splits, data):
    if TARGETS[to].needs_validation:
        splits = sorted({*splits, "train", "val"} - {"all"})
    root, holds = tmp_path_factory.mktemp("round"), TARGETS[to].holds
    contents = {split: data.draw(IMAGES) for split in splits}
    for split in {splits[0], "test_inshore"} & set(splits):  # labels without any object have no format
        contents[split][0] = contents[split][0] or [data.draw(OBJECT)]
    corners = {split: save(root / "in", split, images, "rotation" in holds) for split, images in contents.items()}
    convert_dataset(root / "in", root / "out", to)
    moved = (root / "out").rename(root / "moved")
    assert sorted(split_names(moved)) == splits
    for split, images in contents.items():
        labels = read_split(moved, split)
        objects = [each for objects in images for each in objects]
        assert labels.counts.tolist() == [len(objects) for objects in images]
        assert all(Path(path).is_relative_to(moved) for path in labels.paths)
        assert names_of(labels) == [each[5] for each in objects]
        assert labels.difficult.tolist() == [each[6] and "difficult" in holds for each in objects]
        np.testing.assert_allclose(labels.corners, corners[split], atol=6e-4)


def test_files_are_as_other_tools_expect_them(tmp_path):
    source = voc_tree(tmp_path / "in", {"a": ["dog"], "b": ["cat"]}, train="a", valid="b")
    for to in OF_BOXES:
        convert_dataset(source, tmp_path / to, to)
    assert (tmp_path / "yolo/train/labels/a.txt").read_text() == "1 0.109375 0.375 0.15625 0.5\n"
    corners = "0.03125 0.125 0.1875 0.125 0.1875 0.625 0.03125 0.625"
    assert (tmp_path / "yolo-obb/train/labels/a.txt").read_text() == f"1 {corners}\n"
    described = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())
    assert described == {"train": "train/images", "val": "valid/images", "names": {0: "cat", 1: "dog"}}
    assert (tmp_path / "dota/train/labelTxt/a.txt").read_text() == "2 4 12 4 12 20 2 20 dog 0\n"
    assert "<xmax>12</xmax>" in (tmp_path / "voc/Annotations/a.xml").read_text()
    train, val = (COCO(tmp_path / f"coco/{split}.json") for split in ("train", "valid"))
    assert train.cats == val.cats and train.cats[train.anns[1]["category_id"]]["name"] == "dog"
    assert train.anns[1]["bbox"] == [2, 4, 10, 16]
    copy = tmp_path / "coco" / train.imgs[1]["file_name"]
    assert copy.read_bytes() == (source / "JPEGImages/a.jpg").read_bytes()


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ("coco", []),
        ("voc", ["crowd flags, so 1 ", "areas, so 1 ", "1 without objects are lost: unused"]),
        ("dota", ["'a b' -> 'a-b-2'", "crowd flags, so 1 ", "areas, so 1 ", "1 without objects are lost"]),
        ("yolo-obb", YOLO_LOSSES),
        ("yolo", YOLO_LOSSES),
    ],
)
def test_what_the_target_cannot_hold_is_counted(tmp_path, caplog, to, expected):
    document = coco_document(categories={1: "a b", 2: "a-b", 3: "c", 4: "d"})
    document["categories"].append({"id": 5, "name": "unused"})
    changes = [{"iscrowd": 1, "area": 9}, {"difficult": 1}, {"bbox": [60, 0, 9, 9]}, {"bbox": [70, 0, 9, 9]}]
    document["annotations"] = [each | change for each, change in zip(document["annotations"], changes, strict=True)]
    picture(tmp_path / "in/a.jpg")
    convert_dataset(write_json(tmp_path / "in/labels.json", document), tmp_path / "out", to)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert len(warnings) == len(expected) and all(any(part in each for each in warnings) for part in expected)


def test_only_boxes_that_are_turned_count_as_losing_their_rotation(tmp_path, caplog):
    picture(tmp_path / "in/images/a.jpg")
    write(tmp_path / "in/labelTxt/a.txt", "10 0 20 10 10 20 0 10 ship 0\n5 1 1 1 1 5 5 5 ship 0\n")
    convert_dataset(tmp_path / "in", tmp_path / "out", "voc")
    assert "cannot hold rotation, so 1 object(s)" in caplog.text
    assert boxes_of(read_split(tmp_path / "out")) == [[0, 0, 20, 20], [1, 1, 5, 5]]


@every_target
def test_images_with_one_stem_keep_their_own_labels(tmp_path, to):
    names = ["x/a.jpg", "y/a.jpg", "y/A.png", "x/a-2.jpg", "classes.jpg", "x/.hidden.jpg"]
    document = coco_document(names)
    for width, (name, image, entry) in enumerate(zip(names, document["images"], document["annotations"], strict=True)):
        picture(tmp_path / "in" / name, (40 + width, 32))
        image["width"], entry["bbox"] = 40 + width, [0, 0, 40 + width, 9]
    convert_dataset(write_json(tmp_path / "in/labels.json", document), tmp_path / "out", to)
    labels = read_split(tmp_path / "out", "+".join(split_names(tmp_path / "out")))
    assert sorted(labels.sizes[:, 0]) == list(range(40, 46))
    np.testing.assert_allclose(labels.bounds[1][:, 0], labels.sizes[:, 0], atol=1e-3)


@every_target
def test_an_image_with_an_exif_rotation_arrives_upright_under_its_boxes(tmp_path, to):
    picture(tmp_path / "in/a.jpg", orientation=6, box=BOX)
    write(tmp_path / "in/a.xml", voc_text())
    convert_dataset(tmp_path / "in", tmp_path / "out", to)
    labels = read_split(tmp_path / "out")
    with Image.open(labels.paths[0]) as stored:
        assert stored.size == (32, 64) and not stored.getexif()
    rows, columns = np.nonzero(read_image(labels.paths[0])[..., 0] > 128)
    bright = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(boxes_of(labels), [bright], atol=1e-3)


def test_voc_holds_an_image_once_however_many_splits_list_it(tmp_path):
    source = voc_tree(tmp_path / "in", {"a": ["cat"], "b": ["cat"]}, train="a", val="b", trainval="ab")
    convert_dataset(source, tmp_path / "out", "voc")
    assert sorted(file.name for file in (tmp_path / "out/JPEGImages").iterdir()) == ["a.jpg", "b.jpg"]


def test_labels_without_images_convert_if_the_target_needs_no_size(tmp_path, caplog):
    write(tmp_path / "in/labelTxt/a.txt", "1 1 5 1 5 5 1 5 ship 0\n")
    convert_dataset(tmp_path / "in", tmp_path / "coco", "coco")
    assert json.loads((tmp_path / "coco/annotations.json").read_text())["annotations"][0]["bbox"] == [1, 1, 4, 4]
    assert "1 image(s) are missing" in caplog.text
    with pytest.raises(InputError, match="no labelled size"):
        convert_dataset(tmp_path / "in", tmp_path / "yolo", "yolo")


@pytest.mark.parametrize("out", ["in", ".", "in/new", "link", "link/new"])
def test_the_input_is_never_written_to(tbx, tmp_path, out):
    source = voc_tree(tmp_path / "in", {"a": ["cat"]})
    (tmp_path / "link").symlink_to(source)
    before = sorted(source.rglob("*"))
    assert tbx("data", "convert", source, tmp_path / out, "--to", "voc")[0] == 2
    assert sorted(source.rglob("*")) == before


def test_a_failure_leaves_nothing_and_the_command_can_be_repeated(tbx, tmp_path):
    source = voc_tree(tmp_path / "in", {"a": ["cat"], "b": ["cat"]})
    image = picture(source / "JPEGImages/b.jpg", orientation=6)
    write(image, image.read_bytes()[:-20])
    status, _, errors = tbx("data", "convert", source, tmp_path / "out", "--to", "yolo")
    assert status == 2 and "b.jpg" in errors and not any((tmp_path / "out").iterdir())
    picture(image)
    status, output, _ = tbx("data", "convert", source, tmp_path / "out", "--to", "yolo")
    assert status == 0 and "all: 2 image(s), 2 object(s)" in output


def test_two_words_for_validation_stay_two_yolo_splits(tmp_path):
    source = voc_tree(tmp_path / "in", dict.fromkeys("abc", ("cat",)), valid="a", validation="b", Night="c")
    convert_dataset(source, tmp_path / "out", "yolo")
    found = {name: Path(*read_split(tmp_path / "out", name).paths).stem for name in split_names(tmp_path / "out")}
    assert found == {"val": "a", "validation": "b", "train": "c"}


def converted(tmp_path, to, entries, names=("a.jpg",)):
    """The output folder, for COCO labels whose first image has these objects."""
    document = coco_document(names)
    document["annotations"] = [{"image_id": 0, "category_id": 1} | each for each in entries]
    for name in names:
        picture(tmp_path / "in" / name)
    convert_dataset(write_json(tmp_path / "in/labels.json", document), tmp_path / "out", to)
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("to", "line"), [("yolo", "0 0.75 0.5 0.5 1.0"), ("yolo-obb", "0 0.5 0.0 1.0 0.0 1.0 1.0 0.5 1.0")]
)
def test_yolo_gets_no_crowd_no_empty_box_and_no_box_twice(tmp_path, to, line):
    boxes = [[32, 0, 32, 32], [32, -5, 40, 40], [5, 5, 0, 9], [64, 0, 9, 9]]
    out = converted(tmp_path, to, [{"bbox": box} for box in boxes] + [{"bbox": [1, 1, 9, 9], "iscrowd": 1}])
    assert (out / "labels/a.txt").read_text().splitlines() == [line]


@given(x=st.floats(0, 64), y=st.floats(0, 32), w=st.floats(4, 90), h=st.floats(4, 40), angle=st.floats(-4, 4))
def test_a_box_past_the_edge_gets_corners_on_the_image_that_cover_what_shows(x, y, w, h, angle):
    corners = np.reshape(rotated_corners(x, y, w, h, angle), (4, 2))
    (clipped,) = fit_labels(annotations([[(corners, 0)]], ["a"], True), TARGETS["yolo-obb"]).corners
    visible, outline = shapely.Polygon(corners) & shapely.box(0, 0, 64, 32), shapely.Polygon(clipped)
    assert (clipped >= 0).all() and (clipped <= (64, 32)).all()
    assert visible.buffer(0.01).contains(outline) and outline.area > 0.5 * visible.area


def test_a_box_that_loses_a_corner_keeps_its_rectangle():
    corners = np.array([[20, -2], [36, 10], [30, 18], [14, 6]])
    (clipped,) = fit_labels(annotations([[(corners, 0)]], ["a"], True), TARGETS["yolo-obb"]).corners
    rectangle = shapely.oriented_envelope(shapely.Polygon(clipped))
    assert clipped.min() == 0 and (rectangle ^ shapely.Polygon(corners)).area < 1e-6


def test_yolo_settings_always_name_images_to_train_on_and_others_to_validate_on(tmp_path):
    out = converted(tmp_path, "yolo", [{"bbox": [1, 1, 9, 9]}], [f"{n} #.jpg" for n in range(10)])
    described = yaml.safe_load((out / "data.yaml").read_text())
    train, val = ((out / described[part]).read_text().splitlines() for part in ("train", "val"))
    assert sorted(train + val) == [f"./images/{n} #.jpg" for n in range(10)]
    held_out = read_split(tmp_path / "in/labels.json", "held-out").paths
    assert [Path(line).name for line in val] == [Path(path).name for path in held_out]


def test_every_name_in_a_voc_list_is_one_word_and_leads_to_a_jpg(tmp_path):
    out = converted(tmp_path, "voc", [{"bbox": [1, 1, 9, 9]}], ["#1.jpg", "my cat.png"])
    stems = np.loadtxt(out / "ImageSets/Main/all.txt", str).tolist()
    assert stems == ["_1", "my_cat"] and all((out / f"Annotations/{stem}.xml").exists() for stem in stems)
    assert (out / "JPEGImages/my_cat.jpg").read_bytes() == (tmp_path / "in/my cat.png").read_bytes()


def test_pycocotools_scores_labels_whose_ids_were_paths(tmp_path):
    document = coco_document()
    document["images"][0]["id"] = document["annotations"][0]["image_id"] = str(picture(tmp_path / "in/a.jpg"))
    convert_dataset(write_json(tmp_path / "in/labels.json", document), tmp_path / "out", "coco")
    truth = COCO(tmp_path / "out/annotations.json")
    scoring = COCOeval(truth, truth.loadRes([truth.anns[1] | {"score": 1}]), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1) and "info" in truth.dataset
    assert str(tmp_path) not in (tmp_path / "out/annotations.json").read_text()


@pytest.mark.parametrize(("name", "orientation"), [("a.png", 6), ("a.pgm", 1), ("a.tif", 3)])
def test_deep_samples_keep_their_values(tmp_path, name, orientation):
    samples = (np.arange(64 * 32).reshape(32, 64) + 30000).astype(np.float32 if name == "a.tif" else np.uint16)
    exif = Image.Exif()
    exif[274] = orientation
    write(tmp_path / "in/a.xml", voc_text())
    Image.fromarray(samples).save(tmp_path / "in" / name, exif=exif)
    convert_dataset(tmp_path / "in", tmp_path / "out", "coco" if name == "a.tif" else "yolo")
    (copy,) = (tmp_path / "out/images").iterdir()
    with Image.open(copy) as image:
        np.testing.assert_array_equal(np.asarray(image), np.rot90(samples, {1: 0, 3: 2, 6: -1}[orientation]))
    assert copy.suffix in (".png", ".tif")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_yolo_gets_tiffs_as_opencv_can_read_them_on_one_scale(tmp_path, dtype):
    for name, peak in (("a", 100), ("b", 200)):
        write(tmp_path / f"in/labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
        (tmp_path / "in/images").mkdir(exist_ok=True)
        samples = np.tile(np.array([0, 50, peak], dtype), (30, 10)) * (10 if dtype == np.float32 else 1)
        Image.fromarray(samples).save(tmp_path / f"in/images/{name}.tif", compression="zstd")
    paths = convert_dataset(tmp_path / "in", tmp_path / "out", "yolo")["all"].paths.tolist()
    files = [str(tmp_path / "out/images" / os.path.basename(path)) for path in paths]
    assert [cv2.imread(file).shape for file in files] == [(30, 30, 3)] * 2
    rows = [np.atleast_3d(cv2.imread(file, cv2.IMREAD_UNCHANGED))[0, :3, 0].tolist() for file in files]
    assert rows == ([[0, 64, 128], [0, 64, 255]] if dtype == np.float32 else [[0, 50, 100], [0, 50, 200]])
