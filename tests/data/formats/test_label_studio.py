import json

import numpy as np
import pytest
import shapely
from PIL import Image

from toolbox.data.formats import open_dataset
from toolbox.data.splits.boxes import read_split
from toolbox.data.synthetic import write_scenes
from toolbox.data.writers.conversion import convert_dataset
from toolbox.errors import InputError


def region(kind, **value):
    return {"id": "a", "type": kind, "original_width": 200, "original_height": 100, "value": value}


def project(folder, *results, more=()):
    Image.new("RGB", (200, 100)).save(folder / "my photo.png")
    task = {
        "id": 1,
        "annotations": [{"result": list(results)}],
        "data": {"image": "/data/upload/3/0a1b2c3d-my%20photo.png"},
    }
    (folder / "project-3.json").write_text(json.dumps([task | {"predictions": [7]}, *more]))
    return folder


def test_a_rectangle_is_in_percent_and_turns_about_its_first_corner(tmp_path, caplog):
    waiting = {"data": {"image": "b.png"}, "annotations": [{"was_cancelled": True}]}
    box = region("rectangle", x=50, y=20, width=20, height=10, rotation=90)
    labels = read_split(project(tmp_path, box, region("labels", labels=["car"]), more=[waiting]))
    assert labels.corners[0] == pytest.approx(np.array([[100, 20], [100, 60], [90, 60], [90, 20]]))
    assert (labels.classes, labels.paths.tolist()) == (("car",), [str(tmp_path / "my photo.png")])
    assert "1 task(s) are skipped or not yet labelled" in caplog.text


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (region("rectanglelabels", x=1, y=1, width=5, rectanglelabels=["a"]), "task 1, result 1, height"),
        (region("polygonlabels", points=[[1, 2]], polygonlabels=["a"]), "three or more"),
        (region("rectangle", x=1, y=1, width=5, height=5), "result 1, label"),
        (region("brushlabels", brushlabels=["a"]), "Export the project as COCO"),
    ],
)
def test_a_fault_names_its_place(tmp_path, result, message):
    with pytest.raises(InputError, match=message):
        read_split(project(tmp_path, result))


@pytest.mark.parametrize("to", ["label-studio", "cvat", "labelme"])
def test_rotated_boxes_survive_a_labelling_tool(tmp_path, to):
    source = write_scenes(tmp_path / "a", {"train": 3, "val": 2}, size=(120, 64), rotated=True)
    convert_dataset(source, tmp_path / "b", to)
    before, after = (shapely.polygons(read_split(path, "val").corners) for path in (source, tmp_path / "b"))
    assert len(before) > 2 and shapely.hausdorff_distance(before, after).max() < 0.2


@pytest.mark.parametrize("to", ["label-studio", "cvat", "labelme"])
def test_masks_and_keypoints_survive_a_labelling_tool(tmp_path, to):
    (source := tmp_path / "a").mkdir()
    Image.new("RGB", (200, 100)).save(source / "a.png")
    house = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 40, 50], "keypoints": [30, 10, 2, 0, 0, 0]}
    house["segmentation"] = [[10, 30, 30, 10, 50, 30, 50, 60, 10, 60]]
    images, classes = [{"id": 1, "file_name": "a.png"}], [{"id": 1, "name": "house", "keypoints": ["top", "door"]}]
    (source / "a.json").write_text(json.dumps({"images": images, "annotations": [house], "categories": classes}))
    convert_dataset(source, tmp_path / "b", to)
    fields = open_dataset(tmp_path / "b", detailed=True).read("all").fields
    assert fields["mask"].values[0].geometry().area == pytest.approx(1600)
    assert fields["keypoints"].values[0, 0].tolist() == pytest.approx([30, 10, 2])
