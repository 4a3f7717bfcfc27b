import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from toolbox.data.splits import read_split
from toolbox.errors import InputError
from toolbox.evaluation import (
    CocoMetric,
    prediction_record,
    read_predictions,
    write_coco_results,
    write_dota_submission,
)
from toolbox.evaluation.plain_results import read_plain_results
from toolbox.evaluation.reading import _checked_table

BOX, RBOX = [10.1, 20.2, 40.3, 60.4], [50, 40, 20, 10, 0.5]
RESULT = {"image_id": 30, "category_id": 7, "bbox": [1, 2, 3, 4], "score": 0.5}


def line(image, label="cat", score=0.5, **fields):
    return {"image": image, "detections": [{"label": label, "score": score, "box": BOX}]} | fields


@pytest.fixture
def truth(make_truth):
    ids = {"image_ids": np.array([30, 0]), "category_ids": (1000, 7)}
    return make_truth([[BOX], []], ("cat", "dog"), paths=["/data/val/a.jpg", "/data/val/é.jpg"], **ids)


@pytest.fixture
def read(tmp_path, truth):
    def write_and_read(*values, truth=truth, encoding="utf-8"):
        text = "\n".join(value if isinstance(value, str) else json.dumps(value) for value in values)
        (tmp_path / "found.json").write_text(text, encoding)
        return read_predictions(tmp_path / "found.json", truth)

    return write_and_read


def scores(predictions):
    return [part.scores.tolist() for part in predictions]


def test_a_record_has_the_keys_of_the_contract(make_detections):
    assert prediction_record("a.jpg", (64, 32), make_detections([BOX], [0.5], [1]), ["cat", "dog"]) == {
        "format_version": 1,
        "image": "a.jpg",
        "width": 64,
        "height": 32,
        "detections": [{"label": "dog", "score": 0.5, "box": BOX}],
    }
    (rotated,) = prediction_record("a", (9, 9), make_detections([[5, 5, 4, 2, 0]]), ["cat"])["detections"]
    assert (rotated["rbox"], rotated["polygon"]) == ([5, 5, 4, 2, 0], [3, 4, 7, 4, 7, 6, 3, 6])


@given(st.floats(9.999, 10.001), st.integers(-4, 4), st.floats(-1e-5, 1e-5))
def test_rounding_keeps_a_rotated_box_canonical(make_detections, width, quarters, error):
    found = make_detections([[5, 5, width, 10, quarters * math.pi / 2 + error]])
    _, _, w, h, angle = prediction_record("a", (9, 9), found, ["cat"])["detections"][0]["rbox"]
    assert w >= h and -math.pi / 2 <= angle < math.pi / 2


@pytest.mark.parametrize("box", [BOX, RBOX])
def test_both_forms_come_back_in_float64(tmp_path, truth, read, make_detections, box):
    written = [make_detections([], dim=len(box)), make_detections([box, box], [0.25, 0.75], [1, 0])]
    write_coco_results(tmp_path / "results.json", truth, written)
    lines = [prediction_record(a, (9, 9), b, truth.classes) for a, b in zip(truth.paths, written, strict=True)]
    for back in read_predictions(tmp_path / "results.json", truth), read(*lines):
        for a, b in zip(back, written, strict=True):
            torch.testing.assert_close(vars(a), vars(b), atol=1e-12, rtol=0)


def test_coco_results_have_the_source_ids_and_an_enclosing_box(tmp_path, truth, make_detections):
    found = [make_detections([[50, 40, 20, 10, math.pi / 2]], [0.5]), make_detections([], dim=5)]
    write_coco_results(tmp_path / "results.json", truth, found)
    (row,) = json.loads((tmp_path / "results.json").read_text())
    assert (row["image_id"], row["category_id"], row["bbox"]) == (30, 1000, pytest.approx([45, 30, 10, 20]))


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


def test_the_closest_path_has_an_image_and_the_rest_is_counted(read, caplog):
    lines = line("train/a.jpg", score=0.1), line("copy/val/a.jpg", score=0.2), line("val/a.png", score=0.3)
    assert scores(read(*lines)) == [[0.2], []]
    assert "2 image(s) are not in split 'val'" in caplog.text
    assert "1 image(s) of split 'val' of labels have no line" in caplog.text


def test_images_of_one_name_are_told_apart_by_folder_and_extension(read, make_truth):
    truth = make_truth([[]] * 3, paths=["day/1.jpg", "night/1.jpg", "night/1.png"])
    lines = line("x/night/1.png", score=0.3), line("night/1.jpg", score=0.2), line("day/1.tif", score=0.1)
    assert scores(read(*lines, truth=truth)) == [[0.1], [0.2], [0.3]]
    with pytest.raises(InputError, match="could be any of day/1.jpg, night/1.jpg"):
        read(line("1.jpg"), truth=truth)


def test_unknown_classes_and_other_sizes_are_counted(truth, read, caplog):
    truth.sizes[:] = 640, 480
    assert scores(read(line("a.jpg", width=320, height=240), line("é.jpg", "dgo"))) == [[0.5], []]
    assert "1 of 2 detections have a class that labels lacks: 'dgo'. Did you mean 'dog'?" in caplog.text
    assert "1 image(s) have another size" in caplog.text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([""], "is empty"),
        ([line("a.jpg"), '{"image": '], "line 2, column 11: not valid JSON"),
        ([{"images": [], "annotations": []}], "Give a COCO results file"),
        ([[[30, 1, 2, 3, 4, 0.5, 7]]], "item 1: .* has no 'image_id'"),
        ([[RESULT, RESULT | {"image_id": 5}]], "item 2: image_id 5 is not in split 'val'"),
        ([[RESULT | {"category_id": 0}]], "category_id 0 .* has 1000, 7"),
        ([[RESULT | {"score": "high"}]], "'score': 'high' is not a number"),
        ([[RESULT | {"score": math.nan}]], "'score': nan is not a finite number"),
        ([[RESULT | {"bbox": [1, 2, 3]}]], "must be 4 numbers"),
        ([[RESULT | {"bbox": [1, 2, 3, math.inf]}]], "'bbox': inf is not a finite number"),
        ([[RESULT | {"bbox": [1, 2, -3, 4]}]], "negative size"),
        ([[RESULT, RESULT | {"rbox": RBOX}]], "some detections have an 'rbox'"),
        ([line("a.jpg", format_version=2)], "line 1: format_version 2 is newer"),
        ([line("a.jpg"), line("a.jpg")], "line 2: .* has predictions in .*line 1 too"),
        ([line("z.jpg")], "none of its images"),
        ([line("a.jpg", "ship")], "Its classes are 'cat', 'dog'"),
        ([line("a.jpg", 0)], "line 1, detection 1: 'label' must be a class name"),
    ],
)
def test_bad_files_are_refused_with_the_place(read, values, message):
    with pytest.raises(InputError, match=f"found.json.*{message}"):
        read(*values)


def test_a_dota_submission_has_a_file_for_every_class(tmp_path, truth, make_detections):
    nothing = make_detections([], dim=5)
    write_dota_submission(tmp_path, truth, truth.classes, [make_detections([[5, 5, 4, 2, 0]], [0.5]), nothing])
    write_dota_submission(tmp_path, ["x/P1.png"], ["../up"], [make_detections([BOX], [0.5])])
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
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
def test_names_that_a_dota_submission_would_confuse_are_refused(tmp_path, make_detections, images, classes, message):
    with pytest.raises(InputError, match=message):
        write_dota_submission(tmp_path, images, classes, [make_detections([])] * len(images))


def test_the_coco_sample_scores_as_in_pycocotools(public_data):
    folder = public_data / "coco-eval"
    truth = read_split(folder / "sampled_gts_bbox_area.json", need_images=False)
    metrics = CocoMetric()(truth, read_predictions(folder / "instances_val2014_fakebbox100_results.json", truth))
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


@given(st.lists(st.tuples(st.sampled_from([30, 0]), st.sampled_from([1000, 7]), st.floats(0, 1), st.floats(0, 1e4))))
def test_the_bulk_reader_gives_what_the_careful_one_does(tmp_path_factory, rows):
    truth = SimpleNamespace(image_ids=np.array([30, 0]), category_ids=(1000, 7))
    results = [
        {"image_id": i, "category_id": c, "score": s, "bbox": [1, x, x, 2.5], "other": []} for i, c, s, x in rows
    ]
    (file := tmp_path_factory.getbasetemp() / "plain.json").write_text(json.dumps(results))
    np.testing.assert_array_equal(read_plain_results(file, truth), _checked_table(file, truth))
