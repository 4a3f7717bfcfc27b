import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from data.labelled import BOX, boxes_of, coco_document, names_of, picture, voc_text, voc_tree, write, write_json
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from toolbox.data.formats.outlines import rotated_corners
from toolbox.data.images import read_image
from toolbox.data.splits import read_split, split_names
from toolbox.data.writers.conversion import convert_dataset
from toolbox.data.writers.targets import TARGETS
from toolbox.errors import InputError

every_target = pytest.mark.parametrize("to", TARGETS)

ODD_NAMES = ["<script>", "=1+1", "[red]", "0", "1", "null", "no", "1e3", "a&b", "#", "'", "猫", "!!int", "*a"]
NAME = st.sampled_from(ODD_NAMES) | st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1, max_size=4)
SIDE = st.floats(0.5, 14)
OBJECT = st.tuples(st.floats(10, 54), st.floats(10, 22), SIDE, SIDE, st.floats(-4, 4), NAME, st.booleans())
IMAGES = st.lists(st.lists(OBJECT, max_size=3), min_size=1, max_size=2)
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
    root, holds = tmp_path_factory.mktemp("round"), TARGETS[to].holds
    contents = {split: data.draw(IMAGES) for split in splits}
    for split in {splits[0], "test_inshore"} & set(splits):  # labels without any object have no format
        contents[split][0].append(data.draw(OBJECT))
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
    for to in TARGETS:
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
        ("yolo-obb", ["difficult flags, so 2 ", "areas, so 1 ", "1 object(s) are dropped"]),
        ("yolo", ["difficult flags, so 2 ", "areas, so 1 ", "1 object(s) are dropped", "1 object(s) are clipped"]),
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
    labels = read_split(tmp_path / "out")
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
    assert found == {"val": "a", "validation": "b", "Night": "c"}
