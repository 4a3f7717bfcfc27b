"""Results as tables and crops, labels for the next round, and runs side by side."""

import csv
import json
import shutil

import numpy as np
import pytest
import supervision
from PIL import Image
from pycocotools.coco import COCO
from runs import TINY

import toolbox
from toolbox.apis.labelling import doubt
from toolbox.data.splits.boxes import read_split
from toolbox.errors import InputError

THRESHOLD = 0.15


@pytest.fixture(scope="module")
def results(trained, scenes):
    return {
        each.origin.name.rpartition("/")[2]: each
        for each in toolbox.load(trained.checkpoint)(scenes / "val", THRESHOLD)
    }


def test_results_are_indexed_filtered_and_converted(results):
    found = max(results.values(), key=len)
    assert found[1:].boxes.tolist() == found.boxes[1:].tolist() != [] and found[-1].labels == found.labels[-1:]
    assert len(found[found.scores > found.scores[1]]) == len(found[0].to_dict()["detections"]) == 1
    assert found.only(found.labels[0]).labels == [name for name in found.labels if name == found.labels[0]]
    assert len(found[[]]) == len(found.only()) == 0 and len(list(found)) == len(found)
    with pytest.raises(InputError, match="'cat' is not a class"):
        found.only("cat")
    theirs = found.to_supervision()
    assert isinstance(theirs, supervision.Detections) and theirs["class_name"].tolist() == found.labels
    assert theirs.xyxy.tolist() == found.boxes.tolist() and len(found[:0].to_supervision()) == 0


def test_predict_writes_a_table_and_crops(trained, scenes, results, tmp_path, tbx):
    for _ in range(2):  # its own files are no obstacle
        options = "--out", tmp_path, "--csv", "--crops", "--score-thr", THRESHOLD
        assert tbx("predict", trained.checkpoint, scenes / "val", *options)[0] == 0
    rows = list(csv.DictReader((tmp_path / "predictions.csv").open()))
    boxes = np.concatenate([each.boxes for each in results.values()])
    assert np.array([[row[key] for key in ("x1", "y1", "x2", "y2")] for row in rows], float) == pytest.approx(
        boxes, abs=1e-3
    )
    assert len(list(tmp_path.glob("crops/*/*.png"))) == len(rows)
    name, found = max(results.items(), key=lambda each: len(each[1]))
    crop = Image.open(tmp_path / "crops" / found.labels[0] / f"{name.partition('.')[0]}_1.png")
    assert crop.size == pytest.approx(found.boxes[0, 2:] - found.boxes[0, :2], abs=0.5)
    assert tbx("predict", trained.checkpoint, scenes / "val", *options, "--score-thr", 1)[0] == 0
    assert not list(tmp_path.glob("crops/*/*.png")) and (tmp_path / "predictions.csv").read_text().startswith("image,")


def test_images_of_one_stem_keep_their_own_crops(trained, results, tmp_path, tbx):
    image = Image.open(max(results.values(), key=len).origin.name)
    image.save(tmp_path / "a.png"), image.save(tmp_path / "a.jpg")
    options = "--out", tmp_path / "out", "--crops", "--json", "--score-thr", THRESHOLD
    lines = tbx("predict", trained.checkpoint, tmp_path / "a.png", tmp_path / "a.jpg", *options)[1].splitlines()
    counts = [len(json.loads(line)["detections"]) for line in lines]
    assert len(list(tmp_path.glob("out/crops/*/*.png"))) == sum(counts) > max(counts)


def test_runs_that_are_scored_against_other_labels_are_not_compared(trained, scenes, tmp_path, tbx):
    file = shutil.copytree(scenes, tmp_path / "corrected") / "annotations/instances_val.json"
    labels = json.loads(file.read_text())
    labels["annotations"][0]["bbox"][2] /= 2
    file.write_text(json.dumps(labels))
    other = toolbox.train(TINY, tmp_path / "corrected", tmp_path / "run", iters=1)
    status, _, errors = tbx("compare", trained.work_dir, other.work_dir)
    assert status == 2 and "different labels" in errors


@pytest.mark.parametrize("to", ["coco", "yolo", "cvat", "labelme", "label-studio"])
def test_labels_are_the_predictions_marked_as_a_models(trained, scenes, results, tmp_path, tbx, to):
    command = "label", trained.checkpoint, scenes / "val", tmp_path / "out", "--to", to, "--score-thr", THRESHOLD
    assert tbx(*command)[0] == 0
    labels = read_split(tmp_path / "out", "train+val" if to == "yolo" else None)
    for image, path in enumerate(labels.paths.tolist()):
        own, found = labels.objects_of(image), results[path.rpartition("/")[2]]
        assert np.concatenate(labels.bounds, 1)[own] == pytest.approx(found.boxes, abs=0.01)
        assert [labels.classes[label] for label in labels.labels[own]] == found.labels
    heading, listed = (tmp_path / "out/README.txt").read_text().split("\n\n")
    doubts, names = zip(*map(str.split, listed.splitlines()), strict=True)
    assert "model-labelled" in heading and len(names) == len(labels) == 5
    assert list(doubts) == sorted(doubts, key=float, reverse=True) and doubts[0] != doubts[-1]
    if to == "coco":
        coco = COCO(tmp_path / "out/annotations.json")
        assert [image["file_name"].rpartition("/")[2] for image in coco.dataset["images"]] == [
            n.rpartition("/")[2] for n in names
        ]
        assert len(coco.anns) == sum(map(len, results.values()))
        status, _, errors = tbx(*command)
        assert status == 2 and "is not an empty folder" in errors


def test_doubt_is_greatest_at_the_threshold():
    assert [doubt(np.array(each), 0.4) for each in ([], [1], [0.2], [0.4], [0.3, 0.7])] == pytest.approx(
        [0, 0, 0, 1, 1], abs=1e-6
    )


def test_runs_are_compared_with_an_interval(trained, scenes, tmp_path, tbx, monkeypatch):
    monkeypatch.setattr("toolbox.apis.comparing.RESAMPLES", 40)
    short = toolbox.train(TINY, scenes, tmp_path / "short", iters=2)
    runs = trained.work_dir, short.work_dir, trained.checkpoint
    comparison = json.loads(tbx("compare", *runs, "--json", "--plot", tmp_path / "a.png")[1])
    first, worse, same = comparison["runs"]
    assert (
        first["interval"][0] < first["mAP"] == pytest.approx(trained.metrics["mAP"]) and first["training_minutes"] < 9
    )
    assert (worse["more_than_noise"], same["more_than_noise"], same["difference_interval"]) == (True, False, [0, 0])
    assert comparison["config"]["train_cfg.max_iters"] == [60, 2, 60] and Image.open(tmp_path / "a.png").width > 500
    assert "more than noise" in tbx("compare", *runs[:2])[1]
