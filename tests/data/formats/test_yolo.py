import numpy as np
import pytest
import yaml
from data.labelled import BOX, boxes_of, names_of, picture, split_names, voc_tree, write

from toolbox.data.splits.boxes import read_split
from toolbox.errors import InputError

LINE = "1 0.109375 0.375 0.15625 0.5"  # BOX in an image of 64 x 32
NAMES = "names: [dog, cat]\n"


def read(tmp_path, text, settings=NAMES):
    write(tmp_path / "labels/a.txt", text)
    write(tmp_path / "data.yaml", settings)
    picture(tmp_path / "images/a.jpg")
    return read_split(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"\ufeff\r\n# by hand\r\n {LINE} \r\n\r\n",
        LINE.encode("utf-16"),
        LINE.replace(" ", "\t"),
        LINE.replace(" ", ";").replace(".", ","),
        LINE.replace(".", ","),
        LINE.replace(" ", ","),
        LINE.replace(" ", ", "),
        " ".join(f"{float(field):.18e}" for field in LINE.split()),
        "1.0" + LINE[1:],
    ],
)
def test_a_box_as_people_save_it(tmp_path, text):
    labels = read(tmp_path, text)
    assert (labels.classes, names_of(labels), boxes_of(labels)) == (("dog", "cat"), ["cat"], [list(BOX)])
    assert (labels.format, labels.category_ids, labels.oriented) == ("yolo", (0, 1), False)


@pytest.mark.parametrize("closing", ["", " 0.5 0"])
def test_four_corners_are_a_rotated_box_in_pixels(tmp_path, closing):
    labels = read(tmp_path, f"0 0.5 0 1 0.5 0.5 1 0 0.5{closing}")
    assert (labels.corners.tolist(), labels.oriented) == ([[[32, 0], [64, 16], [32, 32], [0, 16]]], True)


def test_four_corners_stay_a_rotated_box_among_other_polygons(tmp_path):
    labels = read(tmp_path, f"0 0.5 0 1 0.5 0.5 1 0 0.5\n0 0 0 0.5 0 0.25 0.5\n{LINE}")
    assert (boxes_of(labels), labels.oriented) == ([[0, 0, 64, 32], [0, 0, 32, 16], list(BOX)], True)
    assert labels.corners[0].tolist() == [[32, 0], [64, 16], [32, 32], [0, 16]]


@pytest.mark.parametrize(("points", "setting"), [("0.1 0.2 2 0 0 0", ""), ("0.1 0.2 0.3 0.4", "kpt_shape: [2, 2]")])
def test_keypoints_are_not_taken_for_corners(tmp_path, points, setting):
    assert boxes_of(read(tmp_path, f"{LINE} {points}", NAMES + setting)) == [list(BOX)]
    assert read_split(tmp_path, detailed=True).fields["keypoints"].values.shape == (1, 2, 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("7 0.5 0.5 0.1 0.1", r"class 7, but .*data\.yaml names 2 classes \(0 to 1\)"),
        ("-1 0.5 0.5 0.1 0.1", "'-1' is not a class number"),
        ("0 32 16 10 10", "32 is not a fraction"),
        ("0 0.5 0.5 0.1", "has 3 number"),
        ("0 0.5 0.5 0.1 0.1 0.9", "could be a score, a track or an angle"),
        ("0 0.5 0.5 0.1 nan", "'nan' is not a finite"),
    ],
)
def test_a_fault_is_named_by_its_line(tmp_path, line, message):
    with pytest.raises(InputError, match=rf"a\.txt, line 3: .*{message}"):
        read(tmp_path, f"{LINE}\n\n{line}")


@pytest.mark.parametrize(
    ("settings", "classes"),
    [
        ("names: {1: no, 0: 010}", ("010", "no")),
        ("names:\n  - 0: a\n  - 1: b c", ("a", "b c")),
        ("nc: 2\rnames: [a, b]", ("a", "b")),
        ("nc: 2\ntrain: images", ("0", "1")),
    ],
)
def test_names_stay_as_they_are_written(tmp_path, settings, classes):
    assert read(tmp_path, LINE, settings).classes == classes


LAYOUTS = {
    "ultralytics": (
        "images/{}",
        "labels/{}",
        {"x.yaml": NAMES + "path: ../sets/x\ntrain: images/train\nval: [images/val]"},
    ),
    "roboflow": ("{}/images", "{}/labels", {"data.yaml": NAMES + "train: ../train/images\nval: ../val/images\ntest:"}),
    "windows": (
        "{}/Images",
        "{}/LABELS",
        {"data.YML": NAMES + "train: C:\\x\\train\\images\nval: C:\\x\\val\\images"},
    ),
    "no splits in the settings": ("images/{}", "labels/{}", {"data.yaml": NAMES}),
    "stale settings": ("images/{}", "labels/{}", {"data.yaml": NAMES + "train: /gone\nval: /lost"}),
    "roboflow darknet": ("{}", "{}", {"train/_darknet.labels": "dog\ncat", "val/_darknet.labels": "dog\ncat"}),
    "label studio": ("{}/images", "{}/labels", {"classes.txt": "dog\r\ncat\r\n\r\n"}),
    "darknet": (
        "obj_{}_data",
        "obj_{}_data",
        {
            "obj.data": "classes = 2\ntrain = data/train.txt\nval = data/val.txt\nnames = data/obj.names",
            "obj.names": "dog\ncat",
            "train.txt": "data/obj_train_data/train.a.jpg\ndata/obj_train_data/train.b.jpg",
            "val.txt": "D:\\data\\obj_val_data\\val.a.jpg\nD:\\data\\obj_val_data\\val.b.jpg",
        },
    ),
    "lists alone": (
        "images",
        "labels",
        {"x.names": "dog\ncat", "train.txt": "./images/train.a.jpg\ntrain.b.jpg", "val.txt": "val.a\nval.b"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_with_an_image_that_has_no_label_file(tmp_path, caplog, layout):
    images, texts, others = LAYOUTS[layout]
    for split in ("train", "val"):
        write(tmp_path / texts.format(split) / f"{split}.a.txt", LINE)
        for stem in "ab":
            picture(tmp_path / images.format(split) / f"{split}.{stem}.jpg")
    for name, text in others.items():
        write(tmp_path / name, text)
    assert split_names(tmp_path) == ["train", "val"]
    for split in ("train", "val"):
        labels = read_split(tmp_path, split)
        assert labels.paths.tolist() == [str(tmp_path / images.format(split) / f"{split}.{s}.jpg") for s in "ab"]
        assert (names_of(labels), boxes_of(labels)) == (["cat"], [list(BOX)])
        assert f"1 image(s) have no label file and count as background: {split}.b.jpg" in caplog.text


def test_any_word_for_validation_leads_to_the_split_and_labels_in_no_split_are_counted(tmp_path, caplog):
    write(tmp_path / "data.yaml", NAMES + "val: images/val")
    for labels, images in (("validation", "valid"), ("test", "test")):
        write(tmp_path / "labels" / labels / "a.txt", LINE)
        picture(tmp_path / "images" / images / "a.jpg")
    assert boxes_of(read_split(tmp_path)) == [list(BOX)]
    assert "none of its splits holds 1 label file(s)" in caplog.text


def test_settings_make_a_faulty_file_yolos_but_leave_dota_text_to_dota(tmp_path):
    with pytest.raises(InputError, match="line 1: 9 is not a fraction"):
        read(tmp_path, "0 1 1 9 1 9 9 1 9", NAMES + "train: images")
    assert read(tmp_path, "1 1 9 1 9 9 1 9 ship 0", NAMES + "train: images").format == "dota"


def test_a_copy_reads_its_own_files_and_not_the_originals(tmp_path):
    for name in ("original", "copy"):
        read(tmp_path / name, LINE, f"{NAMES}path: {tmp_path / 'original'}\ntrain: images")
    assert read_split(tmp_path / "copy/data.yaml").paths.tolist() == [str(tmp_path / "copy/images/a.jpg")]


def test_a_split_that_is_not_there_does_not_borrow_the_images_of_another(tmp_path, caplog):
    read(tmp_path, LINE, NAMES + "train: images\ntest: ../test/images")
    assert split_names(tmp_path) == ["train"]
    assert "left out: test: ../test/images" in caplog.text


def test_splits_that_share_a_folder_do_not_take_each_others_images_for_background(tmp_path):
    for split in ("train", "val"):
        write(tmp_path / f"labels/{split}/{split}1.txt", LINE)
        picture(tmp_path / f"images/{split}1.jpg")
    assert read_split(tmp_path, "train").paths.tolist() == [str(tmp_path / "images/train1.jpg")]


def test_each_folders_own_list_of_classes_counts(tmp_path):
    for split, names in (("train", "dog\ncat"), ("val", "cat\ndog")):
        write(tmp_path / split / "a.txt", LINE)
        write(tmp_path / split / "classes.txt", names)
        picture(tmp_path / split / "a.jpg")
    assert [names_of(read_split(tmp_path, split)) for split in ("train", "val")] == [["cat"], ["dog"]]


def test_fractions_are_of_the_upright_image(tmp_path, caplog):
    write(tmp_path / "a.txt", LINE)
    picture(tmp_path / "a.jpg", (32, 64), orientation=6)
    np.testing.assert_allclose(boxes_of(read_split(tmp_path)), [BOX])
    assert "no labelled size confirms" in caplog.text


def test_a_label_file_without_its_image_is_a_missing_image(tmp_path):
    write(tmp_path / "labels/b.txt", LINE)
    assert read(tmp_path, LINE, NAMES + "train: images").paths[-1] == str(tmp_path / "images/b.jpg")


def test_other_keys_are_splits_only_if_they_name_images_of_their_own(tmp_path):
    for split in ("train", "night", "fog"):
        picture(tmp_path / f"images/{split}/a.jpg")
        write(tmp_path / f"labels/{split}/a.txt", LINE)
    write(tmp_path / "fog.txt", "data/images/fog/a.jpg\r\n")
    write(tmp_path / "notes.txt", "cat\n")
    keys = "train: images/train\nnight: images/night\nfog: fog.txt\nnotes: notes.txt\nimages: images\nurl: a/images"
    write(tmp_path / "data.yaml", NAMES + keys)
    found = {name: read_split(tmp_path, name).paths.tolist() for name in split_names(tmp_path)}
    assert found == {split: [str(tmp_path / f"images/{split}/a.jpg")] for split in ("train", "night", "fog")}


@pytest.mark.parametrize("end", ["0.91 1", "0.84 2", "0.5 317", "12 0.5"])
def test_a_score_and_a_track_are_not_the_corner_of_a_triangle(tmp_path, end):
    with pytest.raises(InputError, match=r"a\.txt, line 1: .*a score and a track"):
        read(tmp_path, f"{LINE} {end}")


def test_among_polygons_a_triangle_may_touch_the_edge(tmp_path):
    write(tmp_path / "labels/b.txt", "0 0 0 0.5 0 0.5 0.5 0.25 0.75 0 0.5")
    assert boxes_of(read(tmp_path, "0 0.5 0.5 0.25 0.25 0.75 1"))[0] == [16, 8, 48, 32]


def test_the_shape_of_keypoints_counts_wherever_data_points(tmp_path):
    read(tmp_path, f"{LINE} 0.1 0.2 0.3 0.4", NAMES + "kpt_shape: [2, 2]")
    assert boxes_of(read_split(tmp_path / "labels")) == [list(BOX)]
    with pytest.raises(InputError, match="kpt_shape asks for a box and 51 more"):
        read(tmp_path, f"{LINE} 0.1 0.2 0.3 0.4", NAMES + "kpt_shape: [17, 3]")


def test_a_polygon_is_scaled_to_pixels_before_its_rectangle_is_found(tmp_path):
    outline = np.array([[25, 6], [33, 12], [41, 18], [35, 26], [19, 14]])  # 20 x 10, with a point along one side
    labels = read(tmp_path, f"0 {' '.join(map(str, (outline / (64, 32)).flat))}")
    assert boxes_of(labels) == [[19, 6, 41, 26]]
    assert sorted(labels.rotated().corners[0].round(6).tolist()) == sorted(outline[[0, 2, 3, 4]].tolist())


def test_converted_labels_without_splits_get_the_two_that_yolos_tools_need(tbx, tmp_path):
    voc_tree(tmp_path / "voc", {stem: ["cat"] for stem in "abc"})
    assert tbx("data", "convert", tmp_path / "voc", tmp_path / "out", "--to", "yolo")[0] == 0
    assert {"train", "val"} <= set(yaml.safe_load((tmp_path / "out/data.yaml").read_text()))
    assert boxes_of(read_split(tmp_path / "out", "train+val")) == [list(BOX)] * 3


def test_two_files_of_settings_are_not_chosen_between(tmp_path):
    read(tmp_path, LINE)
    (tmp_path / "data.yaml").rename(tmp_path / "new.yaml")
    write(tmp_path / "old.yaml", "names: [cat, dog]")
    with pytest.raises(InputError, match="name other classes or splits"):
        read_split(tmp_path)
    assert names_of(read_split(tmp_path / "old.yaml")) == ["dog"]
