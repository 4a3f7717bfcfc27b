import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from runs.arrows import write_arrows

from toolbox.apis import segmenting


def overlaps(true_file, file):
    true, made = COCO(true_file), COCO(file)
    names = [{row["id"]: row["file_name"].rpartition("/")[2] for row in own.imgs.values()} for own in (true, made)]
    ours = {(names[1][row["image_id"]], *np.round(row["bbox"], 2)): row for row in made.anns.values()}
    pairs = [
        (row, ours[names[0][row["image_id"]], *np.round(row["bbox"], 2)])
        for row in true.anns.values()
        if not row["iscrowd"]
    ]
    return [
        coco_mask.iou([made.annToRLE(b)], [true.annToRLE(a)], [0]).item() if b["segmentation"] else 0 for a, b in pairs
    ]


def test_boxes_become_masks_and_a_stopped_run_goes_on(tbx, tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLBOX_CACHE", str(tmp_path / "cache"))
    data = write_arrows(tmp_path / "in", {"val": 3}, size=(320, 200), length=(50, 60))
    seen, read = [], segmenting.read_image

    def stops_once(path, levels):
        seen.append(path.rpartition("/")[2])
        if len(seen) == 2:
            raise KeyboardInterrupt
        return read(path, levels)

    monkeypatch.setattr(segmenting, "read_image", stops_once)
    assert tbx("data", "segment", data, tmp_path / "out")[0] != 0
    status, out, error = tbx("data", "segment", data, tmp_path / "out")
    assert status == 0, error
    assert seen == ["val2.png", "val3.png", "val3.png"] and "model-labelled" in out
    assert "model-labelled" in json.loads((tmp_path / "out/val.json").read_text())["info"]["description"]
    assert min(overlaps(data / "val.json", tmp_path / "out/val.json")) > 0.8


def test_each_object_of_a_large_image_is_whole_in_one_window():
    rng = np.random.default_rng(0)
    low = rng.uniform(0, 3000, (200, 2))
    corners = np.stack([low, low + np.where(np.arange(200)[:, None] % 50, 30, 990)], 1)
    windows = list(segmenting._windows(corners, (4000, 4000)))
    assert sorted(np.concatenate([members for _, members in windows])) == list(range(200)) and len(windows) < 40
    for (start, stop), members in windows:
        assert (corners[members] >= start).all() and (corners[members] <= stop).all()


@pytest.mark.long
def test_the_masks_of_cocos_boxes_are_near_the_true_ones(tbx, tmp_path, public_data):
    labels = public_data / "coco-tiny/annotations/instances_val2017.json"
    assert tbx("data", "segment", labels, tmp_path / "out")[0] == 0
    mean = np.mean(overlaps(labels, tmp_path / "out/val.json"))
    print(f"mean IoU {mean:.3f}")
    assert mean >= 0.7
