import re

import pytest
from data.labelled import picture, voc_text, write, write_json

from toolbox.data.formats import open_dataset
from toolbox.errors import InputError


def side_by_side(root, line="0 0.5 0.5 0.1 0.1"):
    for stem in "abc":
        picture(root / f"{stem}.jpg")
        write(root / f"{stem}.xml", voc_text())
        write(root / f"{stem}.txt", line)


@pytest.mark.parametrize(
    ("line", "richer", "other"), [("0 0.5 0.5 0.1 0.1", "voc", "yolo"), ("0 0.5 0 1 0.5 0.5 1 0 0.5", "yolo", "voc")]
)
def test_the_richer_format_is_read_and_the_advice_gives_the_other(tmp_path, caplog, line, richer, other):
    caplog.set_level("INFO", "toolbox")
    side_by_side(tmp_path, line)
    assert open_dataset(tmp_path).name == richer
    assert "could differ" not in caplog.text
    assert open_dataset(re.search(r"write --data (.*)\.", caplog.text)[1]).name == other


def test_a_few_richer_files_do_not_stand_for_the_dataset(tmp_path, caplog):
    side_by_side(tmp_path)
    write_json(tmp_path / "a.json", {"shapes": [{"shape_type": "rotation"}]})
    assert open_dataset(tmp_path).name == "voc"
    assert re.search(r"labelme \(1 files\) and voc \(3 files\).*could differ", caplog.text)


def test_damaged_settings_of_another_format_do_not_stop_a_sound_one(tmp_path, caplog):
    side_by_side(tmp_path)
    write(tmp_path / "data.yaml", "names: [cat")
    assert open_dataset(tmp_path).name == "voc" and "not valid YAML" in caplog.text


def test_a_folder_may_have_the_sign_in_its_name(tmp_path):
    side_by_side(tmp_path / "x@yolo")
    side_by_side(tmp_path / "x")
    assert open_dataset(tmp_path / "x@yolo").name == "voc"


@pytest.mark.parametrize(("name", "message"), [("vco", "Did you mean 'voc'"), ("coco", r"no labels .*\(coco\)")])
def test_a_wrong_choice_is_refused(tmp_path, name, message):
    side_by_side(tmp_path)
    with pytest.raises(InputError, match=message):
        open_dataset(f"{tmp_path}@{name}")


def test_an_archive_is_to_be_unpacked(tmp_path):
    with pytest.raises(InputError, match="Unpack it"):
        open_dataset(write(tmp_path / "export.ZIP", "PK"))
