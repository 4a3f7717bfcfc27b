import json
import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from toolbox.errors import InputError
from toolbox.evaluation import CocoMetric, VOCMetric
from toolbox.registry import METRICS
from toolbox.structures import ROTATED

COCO_KEYS = ("mAP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
CLASSES = ("cat", "dog", "bird")
FAR = [900, 900, 910, 910]


def square(index):
    return [20 * index, 0, 20 * index + 10, 10]


def xyxy(box):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def random_split(seed, step, most=8):
    """Objects and results in COCO's form. A coarse `step` makes ties of IoU, and areas on the limits."""
    rng = np.random.default_rng(seed)
    ids = rng.permutation(50)[: rng.integers(1, 6)].tolist()

    def box():
        return [
            *(rng.integers(0, 40 / step, 2) * step).round(2),
            *rng.choice([0, 16, 32, 32, 48, 96, 120], 2),
        ]

    def near(original):
        return np.abs(original + rng.integers(-8 / step, 8 / step + 1, 4) * (rng.random(4) < 0.4) * step)

    objects, results = [], []
    for image in ids:
        for _ in range(rng.integers(0, 10)):
            place = {
                "image_id": image,
                "category_id": int(rng.integers(1, 4)),
                "bbox": list(map(float, box())),
            }
            area = place["bbox"][2] * place["bbox"][3] * rng.choice([1, 1, 0.5])
            objects.append(place | {"id": len(objects) + 1, "area": area, "iscrowd": int(rng.random() < 0.15)})
            results += [place | {"bbox": near(place["bbox"]).round(2).tolist()} for _ in range(rng.integers(4))]
        strays = range(rng.integers(1, most))
        results += [{"image_id": image, "category_id": 1, "bbox": list(map(float, box()))} for _ in strays]
    return ids, objects, [row | {"score": int(rng.integers(1, 10)) / 10} for row in results]


def pycocotools_run(ids, objects, results):
    coco = COCO()
    categories = [{"id": index} for index in (1, 2, 3)]
    coco.dataset = {"images": [{"id": i} for i in ids], "annotations": objects, "categories": categories}
    coco.createIndex()
    run = COCOeval(coco, coco.loadRes(json.loads(json.dumps(results))), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    return run


@pytest.fixture(scope="module")
def from_coco(make_truth, make_detections):
    def convert(ids, objects, results):
        images, predictions = [], []
        for image in ids:
            images.append(
                [
                    {"box": xyxy(o["bbox"]), "label": o["category_id"] - 1, "crowd": o["iscrowd"], **o}
                    for o in objects
                    if o["image_id"] == image
                ]
            )
            rows = [(xyxy(r["bbox"]), r["score"], r["category_id"] - 1) for r in results if r["image_id"] == image]
            predictions.append(make_detections(*zip(*rows, strict=True)))
        return make_truth(images, CLASSES, image_ids=np.array(ids)), predictions

    return convert


def assert_agrees(ours, run):
    expected = {key: None if value == -1 else value for key, value in zip(COCO_KEYS, run.stats, strict=True)}
    assert {key: ours[key] for key in COCO_KEYS} == pytest.approx(expected, abs=1e-9)
    per_class = [None if ap == -1 else ap for ap in run.eval["precision"][..., 0, -1].mean((0, 1))]
    assert [ours["per_class"][name]["mAP"] for name in CLASSES] == pytest.approx(per_class, abs=1e-9)


@settings(max_examples=80)
@given(st.integers(0, 2**32), st.sampled_from([8, 1, 0.01]), st.sampled_from([8, 8, 8, 200]))
def test_equal_to_pycocotools_with_crowds_ties_and_stated_areas(from_coco, seed, step, most):
    split = random_split(seed, step, most)
    assert_agrees(CocoMetric()(*from_coco(*split)), pycocotools_run(*split))


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_turning_the_whole_scene_changes_no_score(from_coco, make_truth, make_detections, seed):
    ids, objects, results = random_split(seed, 0.01)
    rng = np.random.default_rng(seed)
    for row in objects + results:  # off the thresholds and limits, where rounding would decide
        row["bbox"] = (row["bbox"] + rng.uniform(0.1, 0.5, 4)).tolist()
    truth, predictions = from_coco(ids, objects, results)
    turn = np.array([[math.cos(0.7), math.sin(0.7)], [-math.sin(0.7), math.cos(0.7)]])
    truth.corners[:] = truth.corners @ turn
    turned = []
    for part in predictions:
        low, high = part.boxes.numpy()[:, :2], part.boxes.numpy()[:, 2:]
        boxes = np.column_stack([(low + high) / 2 @ turn, high - low, np.full(len(low), 0.7)])
        turned.append(make_detections(boxes, part.scores.tolist(), part.labels.tolist()))
    assert_agrees(CocoMetric()(truth, turned), pycocotools_run(ids, objects, results))


@settings(max_examples=25)
@given(st.floats(-0.5, 0.5), st.floats(-8, 8))
def test_a_rotated_box_is_right_at_the_thresholds_that_shapely_allows(make_truth, make_detections, turn, shift):
    boxes = [[100, 100, 80, 20, 0.6], [100.3 + shift, 100, 80, 20, 0.61 + turn]]
    a, b = shapely.polygons(ROTATED.corners(torch.tensor(boxes, dtype=torch.float64)).numpy())
    passed = ((a & b).area / (a | b).area >= np.linspace(0.5, 0.95, 10)).mean()
    assert CocoMetric()(make_truth([boxes[:1]]), [make_detections(boxes[1:])])["mAP"] == pytest.approx(passed)


def test_a_detection_on_the_limit_of_two_size_ranges_counts_in_both(make_truth, make_detections):
    edge = xyxy([100.3, 100.3, 32, 32])
    assert (edge[2] - edge[0]) ** 2 != 32**2
    truth = make_truth([[[0, 0, 10, 10], [0, 0, 50, 50]]])
    metrics = CocoMetric()(truth, [make_detections([edge, [0, 0, 10, 10], [0, 0, 50, 50]])])
    assert (metrics["APs"], metrics["APm"]) == (0.5, 0.5)


def plain_voc(truth, predictions, label):
    """The devkit's rule as a loop over detections, with shapely's IoU: 11-point AP and area AP."""
    rows = [
        (-score, truth.image_ids[image], index, image, shapely.box(*box))
        for image, part in enumerate(predictions)
        for index, (box, score) in enumerate(zip(part.boxes.tolist(), part.scores.tolist(), strict=True))
        if part.labels[index] == label
    ]
    taken, outcomes, shapes = set(), [], shapely.polygons(truth.corners)
    for *_, image, box in sorted(rows):
        mine = np.flatnonzero((truth.owners == image) & (truth.labels == label))
        shared = shapely.area(shapely.intersection(shapes[mine], box)) if box.area else np.zeros(len(mine))
        ious = shared / np.maximum(shapely.area(shapes[mine]) + box.area - shared, 1e-9)
        best = mine[ious.argmax()] if ious.max(initial=0) >= 0.5 else None
        if best is None or not truth.ignored[best]:
            outcomes.append(best is not None and best not in taken)
            taken.add(best)
    total, hits = ((truth.labels == label) & ~truth.ignored).sum(), np.cumsum(outcomes)
    precision = hits / np.arange(1, len(hits) + 1)
    if not total:
        return [None, None]
    points = np.mean([precision[10 * hits >= tenth * total].max(initial=0) for tenth in range(11)])
    return [points, sum(precision[index:].max() for index in np.flatnonzero(outcomes)) / total]


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([8, 1]))
def test_voc_equals_a_plain_loop(from_coco, seed, step):
    truth, predictions = from_coco(*random_split(seed, step))
    truth.difficult[::5] = True
    for label, scores in enumerate(VOCMetric()(truth, predictions)["per_class"].values()):
        assert [scores["voc07_AP50"], scores["voc12_AP50"]] == pytest.approx(plain_voc(truth, predictions, label))


def test_voc_on_a_case_worked_on_paper(make_truth, make_detections):
    # Hit, miss, hit, of 4 objects: precision 1 up to recall 0.25, then 2/3 up to 0.5.
    metrics = VOCMetric()(make_truth([[square(i) for i in range(4)]]), [make_detections([square(0), FAR, square(1)])])
    assert metrics["voc07_AP50"] == pytest.approx((3 + 3 * 2 / 3) / 11)
    assert metrics["voc12_AP50"] == pytest.approx((1 + 2 / 3) / 4)


@pytest.mark.parametrize("found", [3, 6, 7])
def test_a_recall_of_whole_tenths_reaches_its_point(make_truth, make_detections, found):
    boxes = [square(i) for i in range(10)]
    metrics = VOCMetric()(make_truth([boxes]), [make_detections(boxes[:found])])
    assert metrics["voc07_AP50"] == pytest.approx((found + 1) / 11)


def test_voc_gives_no_second_choice_but_coco_does(make_truth, make_detections):
    truth = make_truth([[[0, 0, 10, 10], [2, 0, 12, 10]]])
    metrics = VOCMetric()(truth, [make_detections([[0, 0, 10, 10], [0.5, 0, 10.5, 10]])])
    assert (metrics["AP50"], metrics["voc12_AP50"]) == (1, 0.5)


def test_difficult_objects_are_neither_missed_nor_mistaken(make_truth, make_detections):
    truth = make_truth([[square(0), {"box": square(1), "difficult": True}, {"box": FAR, "difficult": True}]])
    metrics = VOCMetric()(truth, [make_detections([square(1), square(1), square(0)])])
    assert (metrics["mAP"], metrics["voc07_AP50"], metrics["per_class"]["cat"]["objects"]) == (1, 1, 1)


@pytest.mark.parametrize(("flag", "expected"), [("crowd", 1), ("difficult", 0.5)])
def test_only_a_crowd_excuses_a_small_detection_inside_it(make_truth, make_detections, flag, expected):
    truth = make_truth([[FAR, {"box": [0, 0, 100, 100], flag: True}]])
    assert CocoMetric()(truth, [make_detections([square(0), FAR])])["mAP"] == expected


def test_150_objects_predicted_perfectly_score_1(make_truth, make_detections):
    boxes = [square(i) for i in range(150)]
    metrics = CocoMetric()(make_truth([boxes]), [make_detections(boxes)])
    assert (metrics["mAP"], metrics["AR100"], metrics["max_detections"]) == (1, 1, 150)


def test_what_has_no_ground_truth_is_null_and_left_out_of_means(make_truth, make_detections):
    metrics = VOCMetric()(make_truth([[square(0)]], CLASSES), [make_detections([square(0), FAR], labels=[0, 1])])
    assert (metrics["mAP"], metrics["voc07_AP50"], metrics["APl"]) == (1, 1, None)
    assert set(metrics["per_class"]["dog"].values()) == {None, 0}
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


@pytest.mark.parametrize("dim", [4, 5])
def test_no_detections_score_0(make_truth, make_detections, dim):
    metrics = VOCMetric()(make_truth([[square(0)], []]), [make_detections([], dim=dim)] * 2)
    assert [metrics[key] for key in ("mAP", "AP50", "AP75", "AR100", "voc07_AP50", "voc12_AP50")] == [0] * 6


@pytest.mark.parametrize("images", [0, 2])
def test_no_objects_score_null(make_truth, make_detections, images):
    assert VOCMetric()(make_truth([[]] * images), [make_detections([FAR])] * images)["mAP"] is None


def test_detections_on_an_empty_image_count_against(make_truth, make_detections):
    predictions = [make_detections([square(0)], [0.5]), make_detections([square(0)], [0.9])]
    assert CocoMetric()(make_truth([[square(0)], []]), predictions)["mAP"] == 0.5


@pytest.mark.parametrize(
    ("voc", "usual", "added"),
    [(None, True, True), (None, False, False), (False, True, False), (True, False, True)],
)
def test_voc_keys_come_when_asked_for_or_usual(make_truth, make_detections, voc, usual, added):
    metrics = CocoMetric(voc)(make_truth([[FAR]], voc_metrics=usual), [make_detections([FAR])])
    assert ("voc07_AP50" in metrics) is added


def test_a_config_picks_the_headline():
    assert METRICS.build({"type": "CocoMetric"}).headline == "mAP"
    assert METRICS.build({"type": "VOCMetric", "eval_mode": "area"}).headline == "voc12_AP50"
    with pytest.raises(ValueError, match="'11points' or 'area'"):
        VOCMetric("101points")


def test_predictions_that_do_not_fit_the_truth_are_refused(make_truth, make_detections):
    truth, upright = make_truth([[FAR], []]), make_detections([FAR])
    for predictions, message in [
        ([upright], "2 images, but predictions for 1"),
        ([upright, make_detections([[5, 5, 4, 2, 0]])], "mix horizontal and rotated"),
        ([upright, make_detections([FAR], labels=[1])], "a label is 1"),
    ]:
        with pytest.raises(InputError, match=message):
            CocoMetric()(truth, predictions)
