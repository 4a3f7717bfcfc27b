import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from toolbox.data.splits.boxes import read_split
from toolbox.errors import InputError
from toolbox.evaluation import CocoMetric, DotaSubmission, coco_results
from toolbox.evaluation.reading import read_prediction_file
from toolbox.evaluation.writing import detection_rows
from toolbox.structures import HORIZONTAL, ROTATED

BOX, RBOX = [10.1, 20.2, 40.3, 60.4], [50, 40, 20, 10, 0.5]
RESULT = {"image_id": 30, "category_id": 7, "bbox": [1, 2, 3, 4], "score": 0.5}


def line(image, label="cat", score=0.5, **fields):
    return {"image": image, "detections": [{"label": label, "score": score, "box": BOX}]} | fields


def by_image(file, truth):
    found = read_prediction_file(file, truth).found
    return [found.take(np.flatnonzero(found.images == image)).detections() for image in range(len(truth))]


@pytest.fixture
def truth(make_truth):
    ids = {"image_ids": np.array([30, 0]), "category_ids": (1000, 7)}
    return make_truth([[BOX], []], ("cat", "dog"), paths=["/data/val/a.jpg", "/data/val/é.jpg"], **ids)


@pytest.fixture
def read(tmp_path, truth):
    def write_and_read(*values, truth=truth, encoding="utf-8"):
        text = "\n".join(value if isinstance(value, str) else json.dumps(value) for value in values)
        (tmp_path / "found.json").write_text(text, encoding)
        return by_image(tmp_path / "found.json", truth)

    return write_and_read


def scores(predictions):
    return [part.scores.tolist() for part in predictions]


def test_a_record_has_the_keys_of_the_contract(make_detections):
    rows = detection_rows(make_detections([BOX], [0.5], [1]), ["cat", "dog"])
    assert rows == [{"label": "dog", "score": 0.5, "box": BOX}]
    (rotated,) = detection_rows(make_detections([[5, 5, 4, 2, 0]]), ["cat"])
    assert (rotated["rbox"], rotated["polygon"]) == ([5, 5, 4, 2, 0], [3, 4, 7, 4, 7, 6, 3, 6])


@given(st.floats(9.999, 10.001), st.integers(-4, 4), st.floats(-1e-5, 1e-5))
def test_rounding_keeps_a_rotated_box_canonical(make_detections, width, quarters, error):
    found = make_detections([[5, 5, width, 10, quarters * math.pi / 2 + error]])
    _, _, w, h, angle = detection_rows(found, ["cat"])[0]["rbox"]
    assert w >= h and -math.pi / 2 <= angle < math.pi / 2


@pytest.mark.parametrize("box", [BOX, RBOX])
def test_both_forms_come_back_in_float64(tmp_path, truth, read, make_detections, box):
    written = [make_detections([], dim=len(box)), make_detections([box, box], [0.25, 0.75], [1, 0])]
    (tmp_path / "results.json").write_text(coco_results(truth, written))
    lines = [line(a, detections=detection_rows(b, truth.classes)) for a, b in zip(truth.paths, written, strict=True)]
    for back in by_image(tmp_path / "results.json", truth), read(*lines):
        for a, b in zip(back, written, strict=True):
            torch.testing.assert_close(vars(a), vars(b), atol=1e-12, rtol=0)


def test_coco_results_have_the_source_ids_and_an_enclosing_box(tmp_path, truth, make_detections):
    found = [make_detections([[50, 40, 20, 10, math.pi / 2]], [0.5]), make_detections([], dim=5)]
    (row,) = json.loads(coco_results(truth, found))
    assert (row["image_id"], row["category_id"], row["bbox"]) == (30, 1000, pytest.approx([45, 30, 10, 20]))


def test_a_prediction_is_scored_with_the_cap_that_tbx_test_has(read):
    rows = [{"label": "cat", "score": score, "box": BOX} for score in (0.2, 0.9, 0.5)]
    assert scores(read(line("a.jpg", detections=rows, scoring_cap=2))) == [[0.9, 0.5], []]


def test_an_empty_list_scores_0(truth, read):
    assert CocoMetric()(truth, read([]))["mAP"] == 0


@pytest.mark.parametrize("image_id", [30, 30.0, "30"])
def test_an_id_is_the_same_however_it_is_written(read, image_id):
    assert scores(read([RESULT | {"image_id": image_id}])) == [[0.5], []]


def test_numbers_as_text_and_padded_names_are_read(read):
    assert scores(read(line("a.jpg", " cat ", "0.5", format_version="1"))) == [[0.5], []]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lines_saved_on_windows_are_read(read, encoding):
    lines = json.dumps(line("C:\\photos\\a.jpg")) + "\r", "\r", line("e\u0301.png", score=0.25)
    assert scores(read(*lines, encoding=encoding)) == [[0.5], [0.25]]


def test_the_closest_path_has_an_image_and_other_images_are_left_out(read):
    lines = line("old/a.jpg", score=0.1), line("copy/val/a.jpg", score=0.2), line("val/a.png", score=0.3)
    assert scores(read(*lines, line("é.jpg"))) == [[0.2], [0.5]]


def test_names_match_whatever_their_case_or_accents_unless_that_is_ambiguous(read, make_truth):
    found = read(line("VAL/A.JPG", "Dog"), line("E\u0301.jpg", "CAT"))
    assert [part.labels.tolist() for part in found] == [[1], [0]]
    twins = make_truth([[], []], ("Cafe\u0301", "café"), paths=["x/ab.jpg", "x/AB.jpg"])
    found = read(line("X/AB.jpg", "Café"), line("X/ab.jpg", "café"), truth=twins)
    assert [part.labels.tolist() for part in found] == [[1], [0]]
    for ambiguous in line("Ab.jpg", "café"), line("ab.jpg", "CAFÉ"):
        with pytest.raises(InputError, match="could (be|mean) any of"):
            read(ambiguous, truth=twins)


def test_images_of_one_name_are_told_apart_by_folder_and_extension(read, make_truth):
    truth = make_truth([[]] * 3, paths=["day/1.jpg", "night/1.jpg", "night/1.png"])
    lines = line("x/night/1.png", score=0.3), line("night/1.jpg", score=0.2), line("day/1.tif", score=0.1)
    assert scores(read(*lines, truth=truth)) == [[0.1], [0.2], [0.3]]
    with pytest.raises(InputError, match="could be any of day/1.jpg, night/1.jpg"):
        read(line("1.jpg"), truth=truth)


def test_a_class_with_nothing_to_find_is_left_out(read):
    assert scores(read(line("a.jpg"), line("é.jpg", "ship"))) == [[0.5], []]


@pytest.mark.parametrize(
    ("key", "box", "doubled"), [("box", [1, 2, 3, 4], [2, 4, 6, 8]), ("rbox", RBOX, [100, 80, 40, 20, 0.5])]
)
def test_boxes_from_a_resized_copy_are_scaled_to_the_labels(truth, read, key, box, doubled):
    truth.sizes[:] = 640, 480
    found = read(line("a.jpg", width=320, height=240, detections=[{"label": "cat", "score": 1, key: box}]))
    assert found[0].boxes.tolist() == [doubled]
    for width, height in (480, 640), (320, 320), (0, 0):
        with pytest.raises(InputError, match=f"record 1: a.jpg was {width} x {height} for the model, but is 640 x 480"):
            read(line("a.jpg", width=width, height=height))


def test_the_other_labels_of_a_box_are_detections_too(read):
    shown = {
        "label": "dog",
        "score": 0.5,
        "box": BOX,
        "other_labels": [{"label": "cat", "score": 0.25, "box": [1, 2, 3, 4]}],
    }
    found = read(line("a.jpg", detections=[shown]))[0]
    assert (found.labels.tolist(), found.scores.tolist(), found.boxes[1].tolist()) == (
        [1, 0],
        [0.5, 0.25],
        [1, 2, 3, 4],
    )


@pytest.mark.parametrize("depth", [990, 5000, 100_000])
@pytest.mark.parametrize(
    "form",
    [
        "%s",
        '[{"image_id": 30, "category_id": 7, "score": 1, "bbox": [1, 2, 3, %s]}]',
        '[{"other": %s}]',
        '{"image": "a.jpg", "detections": %s}',
    ],
)
def test_deeply_nested_results_give_one_error(read, form, depth):
    with pytest.raises(InputError, match="found.json"):
        read(form % ("[" * depth + "]" * depth))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([""], "is empty"),
        ([line("a.jpg"), '{"image": '], "not valid JSON at line 2, column 11"),
        ([{"images": [], "annotations": []}], "Give a COCO results file"),
        ([[[30, 1, 2, 3, 4, 0.5, 7]]], r"\[0\]: expected `object`, got `array`"),
        ([[RESULT, RESULT | {"image_id": None}]], r", \[1\]: has no 'image_id'"),
        ([RESULT, [RESULT, RESULT | {"bbox": None}]], r", record 2, \[1\]: has no 'bbox'"),
        ([[RESULT, RESULT | {"image_id": 5}]], "image_id 5 is not in split 'val'"),
        ([[RESULT | {"category_id": 5}]], "category_id 5 .* has 1000, 7"),
        ([[RESULT | {"category_id": 0}]], "category ids are not the dataset's"),
        ([[RESULT | {"file_name": "z.jpg"}]], "file_name 'z.jpg' is not in split 'val'"),
        (['[{"score": ' + "1" * 5000 + "}]"], "out of range"),
        ([line("a.jpg"), line("z.jpg")], "1 of the 2 images .* have no line .* for other images"),
        ([line("a.jpg", score_thr=0.05, scoring_thr=0.05)], "1 of the 2 images .* have no line"),
        ([line("train/a.jpg")], "none of its images"),
        ([line("a.jpg", "kitten"), line("é.jpg", "dog")], "'kitten' is not a class .* lie on objects of 'cat'"),
        ([line("a.jpg", "dog"), line("é.jpg", "cats")], "Did you mean 'cat'"),
        ([[RESULT | {"score": "high"}]], r", \[0\]\.score: expected `float`, got `str`"),
        ([[RESULT | {"score": math.nan}]], "score: .*NaN"),
        ([[RESULT | {"score": "nan"}]], "score: expected `float`"),
        ([[RESULT | {"bbox": [1, 2, 3]}]], "bbox: expected `array` of length 4"),
        ([[RESULT | {"bbox": [1, 2, 3, math.inf]}]], r"bbox\[3\]: .*Infinity"),
        ([[RESULT | {"bbox": [1, 2, -3, 4]}]], "negative size"),
        ([[RESULT, RESULT | {"rbox": RBOX}]], "some detections have an 'rbox'"),
        ([line("a.jpg", format_version=2)], "record 1: format_version 2 is newer"),
        ([line("a.jpg"), line("a.jpg")], "record 2: .* has predictions in .*record 1 too"),
        ([line("z.jpg")], "none of its images"),
        ([line("a.jpg", "ship")], "Its classes are 'cat', 'dog'"),
        ([line("a.jpg", 0)], r"record 1, detections\[0\]\.label: expected `str`"),
    ],
)
def test_bad_files_are_refused_with_the_place(read, values, message):
    with pytest.raises(InputError, match=f"found.json.*{message}"):
        read(*values)


def test_a_dota_submission_has_a_file_for_every_class(tmp_path, truth, make_detections):
    nothing = make_detections([], dim=5)
    found = dict(zip(truth.paths.tolist(), [make_detections([[5, 5, 4, 2, 0]], [0.5]), nothing], strict=True))
    DotaSubmission(tmp_path, list(found), truth.classes, ROTATED, "test").write(found)
    upright = DotaSubmission(tmp_path, ["x/P1.png"], ["../up"], HORIZONTAL, "test")
    upright.write({"x/P1.png": make_detections([BOX], [0.5])})
    assert {file.name: file.read_text() for file in tmp_path.glob("*.txt")} == {
        "Task1_cat.txt": "a 0.500000 3.00 4.00 7.00 4.00 7.00 6.00 3.00 6.00\n",
        "Task1_dog.txt": "",
        "Task2_.._up.txt": "P1 0.500000 10.10 20.20 40.30 60.40\n",
    }


@pytest.mark.parametrize(
    ("images", "classes", "message"),
    [
        (["a b.png"], ["cat"], "no space"),
        (["a.png", "a.jpg"], ["cat"], "images"),
        (["a"], ["a/b", "a_b"], "classes"),
    ],
)
def test_names_that_a_dota_submission_would_confuse_are_refused(tmp_path, images, classes, message):
    with pytest.raises(InputError, match=message):
        DotaSubmission(tmp_path, images, classes, HORIZONTAL, "test")


def test_the_coco_sample_scores_as_in_pycocotools(public_data):
    folder = public_data / "coco-eval"
    truth = read_split(folder / "sampled_gts_bbox_area.json", need_images=False)
    metrics = CocoMetric()(
        truth, read_prediction_file(folder / "instances_val2014_fakebbox100_results.json", truth).found
    )
    precision = [metrics[key] for key in ("mAP", "AP50", "AP75", "APs", "APm", "APl")]
    recall = [metrics[key] for key in ("AR1", "AR10", "AR100", "ARs", "ARm", "ARl")]
    assert precision == pytest.approx([0.503647, 0.696973, 0.571667, 0.593252, 0.557991, 0.489363], abs=1e-6)
    assert recall == pytest.approx([0.386813, 0.593680, 0.595353, 0.654764, 0.603130, 0.553744], abs=1e-6)


def test_ids_that_start_at_0_can_score_1(tmp_path, read):
    row = {"image_id": 0, "category_id": 0, "bbox": [1, 2, 3, 4]}
    labels = {
        "images": [{"id": 0, "file_name": "a.jpg"}],
        "annotations": [row | {"id": 0}],
        "categories": [{"id": 0, "name": "cat"}],
    }
    (tmp_path / "val.json").write_text(json.dumps(labels))
    truth = read_split(tmp_path / "val.json", need_images=False)
    assert CocoMetric()(truth, read([row | {"score": 1}], truth=truth))["mAP"] == 1
