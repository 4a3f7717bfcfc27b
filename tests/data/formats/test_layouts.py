import pytest
from data.labelled import BOX, names_of, picture, voc_text, voc_tree, write

from toolbox.data.formats import FilePerImage, ImageLabels
from toolbox.data.formats.outlines import upright_corners
from toolbox.data.splits import read_split, split_names
from toolbox.errors import InputError
from toolbox.registry import FORMATS

LABELS = {".xml": voc_text(), ".txt": "2 4 12 4 12 20 2 20 cat 0"}


@pytest.mark.parametrize(
    ("labels", "image"),
    [
        ("{}/a.xml", "{}/a.jpg"),
        ("{}/Annotations/a.XML", "{}/JPEGImages/a.jpg"),
        ("{}/boxes/a.xml", "{}/photos/a.jpg"),
        ("{}/xml/a.xml", "{}/a.jpg"),
        ("annotations/{}/a.xml", "images/{}/a.jpg"),
        ("images/{}/a.xml", "images/{}/a.jpg"),
        ("{}/labelTxt/a.txt", "{}/images/a.png"),
        ("{}/labelTxt-v1.0/labelTxt/a.txt", "{}/images/part1/images/a.png"),
        ("数据/{}/annfiles/a.txt", "数据/{}/images/a.png"),
    ],
)
def test_each_split_folder_finds_its_own_images(tmp_path, labels, image):
    for split in ("train", "val"):
        write(tmp_path / labels.format(split), LABELS[labels[-4:].lower()])
        picture(tmp_path / image.format(split))
    assert split_names(tmp_path) == ["train", "val"]
    for split in ("train", "val"):
        assert read_split(tmp_path, split).paths.tolist() == [str(tmp_path / image.format(split))]


@pytest.mark.parametrize(("labels", "image"), [("val", "train"), ("labels/val", "images/train")])
def test_another_splits_image_of_the_same_name_is_not_borrowed(tmp_path, labels, image):
    write(tmp_path / labels / "a.xml", voc_text())
    picture(tmp_path / image / "a.jpg")
    with pytest.raises(InputError, match="1 of 1 images are missing"):
        read_split(tmp_path)


def test_longer_names_serve_as_splits_and_keep_to_their_own_images(tmp_path):
    for split in ("training", "valid2024"):
        write(tmp_path / f"{split}_labels/a.xml", voc_text())
        picture(tmp_path / f"{split}_images/a.jpg")
    found = [read_split(tmp_path, split).paths[0] for split in ("train", "val")]
    assert found == [str(tmp_path / f"{split}_images/a.jpg") for split in ("training", "valid2024")]


def test_two_versions_of_the_labels_are_not_chosen_between(tmp_path):
    for version in ("1.0", "1.5"):
        write(tmp_path / f"train/labelTxt-v{version}/a.txt", LABELS[".txt"])
    assert split_names(tmp_path) == ["labelTxt-v1.0", "labelTxt-v1.5"]


def test_unlabelled_images_are_counted_and_litter_is_not(tmp_path, caplog):
    write(tmp_path / "é 1.xml", voc_text())
    for name in ("é 1.jpg", "b.jpg", "._c.jpg"):
        picture(tmp_path / name)
    for name in ("._é 1.xml", "__MACOSX/é 1.xml"):
        write(tmp_path / name, voc_text())
    assert (split_names(tmp_path), len(read_split(tmp_path))) == (["all"], 1)
    assert "1 image(s) have no label file and are left out: b.jpg" in caplog.text


def test_lists_may_hold_paths_suffixes_and_repeats_but_class_lists_are_not_splits(tmp_path, caplog):
    entries = ["\ufeffa.1 ", "", "C:\\data\\b c.jpg", "a.1"]
    voc_tree(tmp_path, {"a.1": ["ant"], "b c": ["bee"]}, train=entries, ant_train=["a.1  1"])
    assert (split_names(tmp_path), names_of(read_split(tmp_path))) == (["train"], ["ant", "bee"])
    assert "1 line(s) repeat" in caplog.text


def test_lists_may_lie_loose_beside_the_labels(tmp_path):
    voc_tree(tmp_path, {"a": ["ant"], "b": ["bee"]})
    write(tmp_path / "Train.txt", "JPEGImages/a.jpg")
    write(tmp_path / "validation.txt", "b")
    assert [names_of(read_split(tmp_path, split)) for split in ("train", "val")] == [["ant"], ["bee"]]


def test_a_note_among_the_labels_is_passed_over_but_a_damaged_label_file_is_not(tmp_path, caplog):
    voc_tree(tmp_path, {"a": ["ant"]})
    write(tmp_path / "Annotations/b.xml", "<project/>")
    assert len(read_split(tmp_path)) == 1 and "1 file(s) are not voc labels" in caplog.text
    picture(tmp_path / "JPEGImages/b.jpg")
    with pytest.raises(InputError, match=r"b\.xml: starts with <project>"):
        read_split(tmp_path)


def test_a_listed_image_without_labels_is_named_by_line(tmp_path):
    with pytest.raises(InputError, match=r"train\.txt: 1 listed.*'z' \(line 2\)"):
        read_split(voc_tree(tmp_path, {"a": ["cat"]}, train="az"))


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "no such file"), (".", "no labels.*coco, .*dota"), ("a.xml", "is empty")]
)
def test_a_path_without_labels_says_why(tmp_path, name, message):
    write(tmp_path / "a.xml", "")
    with pytest.raises(InputError, match=message):
        split_names(tmp_path / name)


def test_a_plugin_adds_a_format_by_parsing_one_file(tmp_path, monkeypatch):
    class Tags(FilePerImage):
        name, suffix = "tags", ".tag"

        @classmethod
        def recognises(cls, file):
            return True

        def parse(self, file):
            return ImageLabels(names=[file.read_text()], corners=[upright_corners(BOX)], difficult=[False])

    monkeypatch.setitem(FORMATS.module_dict, "tags", Tags)
    write(tmp_path / "labels/a.tag", "yak")
    picture(tmp_path / "images/a.png")
    labels = read_split(tmp_path)
    assert (labels.format, names_of(labels), labels.sizes.tolist()) == ("tags", ["yak"], [[64, 32]])
