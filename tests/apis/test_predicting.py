import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from runs import TINY

import toolbox
from toolbox.apis.evaluation import Evaluation
from toolbox.apis.loading import read_model
from toolbox.data.io.images import find_images, read_image
from toolbox.errors import InputError


def test_results_as_coco_score_in_pycocotools_what_we_report(trained, scenes):
    truth = COCO(scenes / "annotations/instances_val.json")
    paths = {path.name: path for path in find_images(scenes / "val")}
    results = toolbox.load(trained.checkpoint)([paths[image["file_name"]] for image in truth.imgs.values()], 0.05)
    rows = [row for image_id, found in zip(truth.imgs, results, strict=True) for row in found.to_coco(image_id)]
    scoring = COCOeval(truth, truth.loadRes(json.loads(json.dumps(rows))), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(trained.metrics["mAP"], abs=1e-4)

    (found,) = toolbox.load(trained.checkpoint)(results[0].source, 0.1)
    ids = {name: 1000 + number for number, name in enumerate(found.classes)}
    assert [row["category_id"] for row in found.to_coco(1, ids)] == [ids[name] for name in found.labels]
    with pytest.raises(InputError, match="no id for"):
        found.to_coco(1, {})
    table = found.to_numpy()
    assert np.array_equal(table[:, :4], found.boxes) and np.array_equal(table[:, 4], found.scores)
    assert [found.classes[int(label)] for label in table[:, 5]] == found.labels
    assert np.array_equal(Image.open(io.BytesIO(found._repr_png_())), found.draw())


def test_the_api_raises_and_works_again_in_the_same_process(scenes, tmp_path):
    with pytest.raises(InputError, match="no such"):
        toolbox.evaluate(tmp_path / "absent.pth")
    with pytest.raises(InputError, match="FNP"):
        toolbox.train(TINY, scenes, tmp_path / "a", cfg_options={"model.neck.type": "FNP"})
    first, second = (toolbox.train(TINY, scenes, tmp_path / name, iters=3) for name in "ab")
    assert first.metrics == second.metrics == toolbox.evaluate(second.checkpoint)
    assert {"train", "evaluate", "load"} <= set(dir(toolbox))


def test_globs_are_expanded_and_what_is_missing_stops_nothing_else(trained, scenes, tmp_path, tbx):
    image = find_images(scenes / "val")[0]
    for name in ("a/deep/one.JPG", "a/two.jpg", "a/notes.txt", "b[1].jpg", "b1.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image, tmp_path / name)
    inputs = [tmp_path / name for name in ("absent.jpg", "a/**/*", "b[1].jpg", "*.gif")]
    status, output, errors = tbx("predict", trained.checkpoint, *inputs, "--json")
    names = [json.loads(line)["image"].removeprefix(f"{tmp_path}/") for line in output.splitlines()]
    assert (status, names) == (2, ["a/deep/one.JPG", "a/two.jpg", "b[1].jpg"])
    assert "absent.jpg: there is no such file" in errors and "*.gif: no image or video matches" in errors


def frames_of(path):
    capture = cv2.VideoCapture(str(path))
    return [capture.read()[1][..., ::-1].copy() for _ in range(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))]


@pytest.fixture
def clip(scenes, tmp_path):
    writer = cv2.VideoWriter(str(path := tmp_path / "é clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (80, 64))
    for image in find_images(scenes / "train")[:9]:
        writer.write(read_image(image)[..., ::-1].copy())
    writer.release()
    return path


def test_a_video_gives_a_line_and_a_picture_for_each_frame(trained, clip, tmp_path, tbx):
    status, output, _ = tbx("predict", trained.checkpoint, clip, "--json", "--score-thr", 0.1, "--out", tmp_path / "o")
    lines, expected = list(map(json.loads, output.splitlines())), toolbox.load(trained.checkpoint)(frames_of(clip), 0.1)
    assert status == 0 and [(line["image"], line["frame"]) for line in lines] == [(str(clip), n) for n in range(9)]
    assert [line["detections"] for line in lines] == [found.to_dict()["detections"] for found in expected] != [[]] * 9
    # Compression changes the pixels, so each frame need only be nearest to its own drawing.
    others = [*(found.draw() for found in expected), *frames_of(clip)]
    film = frames_of(tmp_path / "o/é clip.mp4")
    assert [np.abs(np.array(others, int) - picture).mean((1, 2, 3)).argmin() for picture in film] == list(range(9))


def test_damaged_videos_are_reported_after_what_they_hold(trained, clip, tmp_path, tbx):
    content = clip.read_bytes()
    clip.write_bytes(content[: len(content) * 2 // 3])
    (junk := tmp_path / "junk.mp4").write_text("not a video")
    status, output, errors = tbx("predict", trained.checkpoint, junk, clip, "--json")
    assert status == 2 and 0 < len(output.splitlines()) < 9
    assert "junk.mp4: it is damaged" in errors and f"{len(output.splitlines())} of its 9 frames" in errors


def test_a_batch_size_below_one_is_refused(trained):
    with pytest.raises(InputError, match="val_dataloader.batch_size"):
        toolbox.load(trained.checkpoint, cfg_options={"val_dataloader.batch_size": 0})


def test_a_checkpoint_cannot_choose_the_kind_of_store_that_is_opened(trained, scenes, tmp_path):
    content = torch.load(trained.checkpoint)
    content["config"]["train_dataloader"]["dataset"]["data_root"] = "unusual://elsewhere"
    torch.save(content, tmp_path / "strange.pth")
    with pytest.raises(InputError, match="If you trust that"):
        toolbox.evaluate(tmp_path / "strange.pth")
    for partial in ({"model": content["config"]["model"]}, TINY):  # neither names any data
        with pytest.raises(InputError, match="If you trust that"):
            toolbox.evaluate(tmp_path / "strange.pth", config=partial)
    assert toolbox.evaluate(tmp_path / "strange.pth", scenes) == trained.metrics


def test_python_takes_a_video(trained, clip):
    predictor = toolbox.load(trained.checkpoint)
    results = list(predictor.stream(clip, 0.1))
    assert [found.frame for found in results] == list(range(9)) and results[0].draw().ndim == 3
    assert [found.labels for found in predictor(str(clip), 0.1)] == [found.labels for found in results]


def test_an_image_is_decoded_once_though_it_is_drawn(trained, scenes, tmp_path):
    file = shutil.copy(next((scenes / "val").rglob("*.[jp][pn]g")), tmp_path)
    (result,) = toolbox.load(trained.checkpoint)(file)
    Path(file).unlink()
    assert result.draw().shape == (64, 80, 3)


def test_results_beyond_the_bound_on_memory_let_go_of_their_pixels_and_still_draw(trained, scenes, monkeypatch):
    monkeypatch.setattr("toolbox.inference.predictor.KEPT_BYTES", 2 * 80 * 64 * 3)
    results = toolbox.load(trained.checkpoint)(scenes / "val")
    assert [result.origin.pixels is not None for result in results] == [True, True, False, False, False]
    assert results[-1].draw().shape == (64, 80, 3)


def test_threads_share_a_predictor_each_with_its_own_threshold(trained, scenes):
    predictor, thresholds = toolbox.load(trained.checkpoint), [0.01, 0.1, 0.3, 0.9] * 3

    def counts(threshold):
        return [len(result) for result in predictor(scenes / "val", threshold)]

    expected = [*map(counts, thresholds)]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(counts, thresholds)] == expected and expected[0] != expected[3]


def test_loading_builds_no_run_and_leaves_the_allocator_alone(trained, monkeypatch):
    monkeypatch.setattr("toolbox.memory.ctypes", None)
    monkeypatch.setattr("toolbox.engine.builder.Builder.__init__", None)
    assert len(toolbox.load(trained.checkpoint).classes) == 4


def test_a_detector_that_overrides_the_documented_methods_is_obeyed(trained, scenes, monkeypatch):
    predictor = toolbox.load(trained.checkpoint)

    class Strict(type(predictor.model)):
        def predict(self, batch):
            return [found[:3] for found in super().predict(batch)]

        def forward(self, inputs, targets=None, mode="tensor", sizes=None):
            return [found[found.labels == 0] for found in super().forward(inputs, targets, mode, sizes)]

    monkeypatch.setattr(predictor.model, "__class__", Strict)
    results = predictor(scenes / "val", score_thr=0.001)
    assert [result.labels for result in results] == [[predictor.classes[0]] * 3] * 5


def test_a_dataset_with_labels_of_its_own_kind_is_scored_without_a_detectors_review(trained, scenes):
    evaluation = Evaluation(scenes, None, None, None, None)
    evaluation.open(read_model(trained.checkpoint), "last.pth")
    evaluation.scorer.dataset.task = None
    assert list(evaluation.scorer.task.result_files) == ["results.json"]
    evaluation.scorer.dataset.truth = [1, 2, 3]
    assert evaluation.scorer.task.calibrate([1, 2, 3], []) == {}
