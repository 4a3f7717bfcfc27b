"""One small run that learns both, through every command."""

import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from configs.narrow import narrow
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from runs import TINY
from runs.arrows import write_arrows

import toolbox
from toolbox.config import load_config
from toolbox.data.tiling import Tiling
from toolbox.engine.scoring import headlines
from toolbox.structures import Detections, Fields, Masks
from toolbox.tasks import task_named
from toolbox.tasks.detection.dataset import DetectionDataset
from toolbox.tasks.plans import Request
from toolbox.testing import check_training_step

BRANCH = {"channels": 16, "num_convs": 2, "num_samples": 4}
FIELDS = {"mask": {"type": "MaskBranch", **BRANCH}, "keypoints": {"type": "KeypointBranch", **BRANCH}}
SCHEDULE = [{"type": "LinearLR", "start_factor": 0.1, "end": 4}, {"type": "CosineAnnealingLR", "begin": 4}]


@pytest.fixture(scope="module")
def arrows(tmp_path_factory):
    return write_arrows(tmp_path_factory.mktemp("arrows"), {"train": 60, "val": 8})


@pytest.fixture(scope="module")
def run(arrows, tmp_path_factory):
    options = {"model.fields": FIELDS, "param_scheduler": SCHEDULE, "default_hooks.checkpoint.interval": 1000}
    toolbox.train(TINY, arrows, folder := tmp_path_factory.mktemp("run"), iters=300, cfg_options=options)
    return folder


def test_it_learns_them_and_every_way_of_scoring_agrees(tbx, run, arrows, tmp_path):
    metrics = json.loads(tbx("test", run / "last.pth", "--json", "--out", tmp_path / "out")[1])
    assert metrics["masks"]["AP50"] > 0.5 and metrics["keypoints"]["AP50"] > 0.5
    assert headlines(metrics, "mAP") == {"mAP": metrics["mAP"]} | {
        f"{key}.mAP": metrics[key]["mAP"] for key in ("masks", "keypoints")
    }
    truth = COCO(arrows / "val.json")
    for kind, key in (("segm", "masks"), ("keypoints", "keypoints")):
        theirs = COCOeval(truth, truth.loadRes(str(tmp_path / "out/results.json")), kind)
        theirs.params.kpt_oks_sigmas = np.full(3, 0.15)
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
        assert metrics[key]["mAP"] == pytest.approx(theirs.stats[0], abs=1e-6)
    (lines := tmp_path / "lines.jsonl").write_text(
        tbx("predict", run / "last.pth", arrows / "val", "--json", "--score-thr", 0.05)[1]
    )
    again = json.loads(tbx("eval", arrows, lines, "--json")[1])
    assert [again[key]["mAP"] for key in ("masks", "keypoints")] == pytest.approx(
        [metrics[key]["mAP"] for key in ("masks", "keypoints")], abs=1e-3
    )
    assert "masks.AP50" in (run / "train.log").read_text()
    page = (run / "report.html").read_text()
    assert "masks mAP" in page and "keypoints AP50" in page and 'class="mark"' in page


def test_results_give_them_in_python_in_json_and_in_pictures(run, arrows):
    (result,) = toolbox.load(run / "last.pth")(arrows / "val/val2.png", score_thr=0.1)
    first = result.entries()["detections"][0]
    assert np.array_equal(coco_mask.decode(first["mask"]), result.masks[0]) and result.masks[0].area > 20
    np.testing.assert_allclose(first["keypoints"], result.keypoints[0], atol=1e-3)
    assert result.keypoints.shape == (len(result), 3, 3)
    inside = np.asarray(result.masks[0])
    assert (result.draw()[inside] != result.origin.read()[inside]).any(1).all()
    (nothing,) = toolbox.load(run / "last.pth")(arrows / "val/val1.png", score_thr=0.99)
    assert (nothing.masks, nothing.keypoints.shape) == ([], (0, 3, 3))


def test_an_image_in_windows_gets_outlines_which_can_be_scored(tbx, run, arrows, tmp_path):
    out = tbx("predict", run / "last.pth", arrows / "val", "--json", "--score-thr", 0.05, "--tile", 64)[1]
    rows = [row for line in out.splitlines() for row in json.loads(line)["detections"]]
    assert rows and all("outline" in row and "mask" not in row for row in rows)
    (lines := tmp_path / "lines.jsonl").write_text(out)
    tested = json.loads(tbx("test", run / "last.pth", "--json", "--tile", 64)[1])
    assert json.loads(tbx("eval", arrows, lines, "--json")[1])["masks"]["mAP"] == pytest.approx(tested["masks"]["mAP"])


def test_the_pieces_of_an_object_that_no_tile_holds_join_into_one_mask():
    tiling, parts = Tiling(100, 20), []
    tiles = tiling.tiles((260, 100))
    for tile in tiles:
        box = torch.tensor([[max(10 - tile.window[0], 0), 40, min(250 - tile.window[0], 100), 60.0]])
        fields = Fields({"mask": Masks.from_output(torch.ones(1, 28, 28), box, {})})
        parts.append(Detections(box, torch.tensor([0.9]), torch.tensor([0]), fields))
    (mask,) = tiling.merge(tiles, parts, (260, 100)).fields["mask"].values
    assert mask.geometry().bounds == (10, 40, 250, 60) and mask.area == pytest.approx(240 * 20, abs=8)


def test_the_onnx_file_gives_the_same_scores(tbx, run, tmp_path):
    status, _, error = tbx("export", run / "last.pth", tmp_path / "model.onnx")
    assert status == 0, error
    ours, exported = (toolbox.evaluate(file) for file in (run / "last.pth", tmp_path / "model.onnx"))
    for key in ("masks", "keypoints"):
        assert exported[key]["mAP"] == pytest.approx(ours[key]["mAP"], abs=0.01)


@pytest.mark.parametrize("name", ["yolov3_lite", "detr_r50_coco", "r2cnn_lite", "oriented_rcnn_lite"])
def test_the_branches_fit_every_kind_of_detector(name):
    check_training_step(name, narrow(name) | {"model.fields": FIELDS})


def test_a_resumed_run_would_notice_a_moved_point(tmp_path):
    def digests():
        train, val = (DetectionDataset([], root, learnt_fields=["keypoints"]) for root in (str(tmp_path), None))
        return train.open_for_training(val)["digests"]

    document = json.loads((write_arrows(tmp_path) / "val.json").read_text())
    before, document["annotations"][0]["keypoints"][0] = digests(), 1
    (tmp_path / "val.json").write_text(json.dumps(document))
    assert [old == new for old, new in zip(before, digests(), strict=True)] == [True, False]


def test_a_rotated_detector_learns_keypoints(tmp_path):
    data = write_arrows(tmp_path / "data", rotated=True)
    small = {key: load_config(TINY)["model"][key] for key in ("backbone", "neck")}
    options = {
        "model": small,
        "global_batch_size": 2,
        "default_hooks.logger.interval": 1,
        "train_dataloader.num_workers": 0,
    }
    toolbox.train("rotated_fcos_lite_keypoints", data, tmp_path / "run", iters=3, cfg_options=options)
    assert "loss_keypoints" in (tmp_path / "run/train.log").read_text()
    (result,) = toolbox.load(tmp_path / "run/last.pth")(data / "val/val2.png", score_thr=0.0)
    assert result.boxes.shape[1] == 5 and result.keypoints.shape == (len(result), 3, 3)


def test_a_rotated_model_gets_the_smallest_rectangle_around_a_polygon(tmp_path):
    data = write_arrows(tmp_path)
    for file in data.glob("*.json"):
        document = json.loads(file.read_text())
        file.write_text(
            json.dumps(document | {"annotations": [row | {"bbox": None} for row in document["annotations"]]})
        )
    train, val = (DetectionDataset([], root, box_type=toolbox.structures.ROTATED) for root in (str(data), None))
    train.open_for_training(val)
    for truth in (train.truth, val.truth):
        assert (np.abs(truth.corners[:, 0] - truth.corners[:, 1]).min(1) > 1e-3).all()


def test_a_model_is_not_trained_on_labels_that_lack_its_field(tbx, scenes, tmp_path):
    status, _, error = tbx(
        "train", TINY, "--data", scenes, "--work-dir", tmp_path, "--cfg-options", "model.fields.mask.type=MaskBranch"
    )
    assert status == 2 and "tbx data segment" in error


@pytest.mark.parametrize(
    ("learn", "fields"),
    [(None, {"mask", "keypoints"}), ("masks", {"mask"}), ("keypoints", {"keypoints"}), ("boxes", set())],
)
def test_with_no_config_it_learns_what_the_labels_have_or_what_is_asked(arrows, learn, fields):
    plan = task_named("detection").plan(Request(str(arrows), None, None, 600, "accuracy", learn, True, 100))
    assert set(plan.config()["model"].get("fields", ())) == fields


@pytest.mark.parametrize(("names", "mirrors"), [(["tip", "left", "right"], True), (["a", "b", "c"], False)])
def test_a_recipe_mirrors_only_where_the_pairs_are_named(tmp_path, names, mirrors):
    data = write_arrows(tmp_path, names=names)
    plan = task_named("detection").plan(Request(str(data), None, None, 600, "speed", None, True, 100))
    assert ("horizontal" in repr(plan.config()["train_dataloader"])) == mirrors


@pytest.mark.long
@pytest.mark.parametrize(("key", "options"), [("mask", []), ("outline", ["--tile", "1024"])])
def test_a_thousand_masks_in_a_large_image_take_little_memory(run, arrows, tmp_path, key, options):
    scene = np.tile(cv2.imread(str(arrows / "val/val2.png")), (63, 50, 1))[:4000]
    cv2.imwrite(str(tmp_path / "scene.png"), scene)
    command = [sys.executable, "-m", "toolbox", "predict", run / "last.pth", tmp_path / "scene.png", *options]
    command += ["--out", tmp_path / "out", "--score-thr", "0.2", "--cfg-options", "val_dataloader.dataset.pipeline=[]"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    found = json.loads((tmp_path / "out/predictions.jsonl").read_text())["detections"]
    print(f"{len(found)} masks in {usage.ru_maxrss / 2**20:.2f} GB")
    assert status == 0 and len(found) >= 1000 and all(row[key] for row in found)
    assert usage.ru_maxrss < 3e9 / 1024


def test_a_recipe_says_which_fields_too_few_objects_have(tmp_path):
    data = write_arrows(tmp_path)
    file = next(data.rglob("*train*.json"))
    labels = json.loads(file.read_text())
    for row in labels["annotations"][::2]:
        del row["segmentation"]
    file.write_text(json.dumps(labels))
    plan = task_named("detection").plan(Request(str(data), None, None, 600, "speed", None, True, 100))
    assert set(plan.config()["model"]["fields"]) == {"keypoints"}
    assert len(plan.warnings) == 1 and "--task masks learns them" in plan.warnings[0]


def test_predicted_keypoints_are_scored_by_name_against_labels_in_another_order(tbx, run, arrows, tmp_path):
    (tmp_path / "found.jsonl").write_text(
        tbx("predict", run / "last.pth", arrows / "val", "--json", "--score-thr", 0.05)[1]
    )
    assert tbx("data", "convert", arrows, tmp_path / "labelme", "--to", "labelme")[0] == 0
    own, other = (
        json.loads(tbx("eval", data, tmp_path / "found.jsonl", "--json")[1]) for data in (arrows, tmp_path / "labelme")
    )
    assert own["keypoints"]["AP50"] > 0.3
    assert other["keypoints"]["AP50"] == pytest.approx(own["keypoints"]["AP50"], abs=0.1)  # LabelMe states no areas
