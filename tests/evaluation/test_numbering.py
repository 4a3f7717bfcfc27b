import json

import numpy as np
import pytest

from toolbox.errors import InputError
from toolbox.evaluation import CocoMetric
from toolbox.evaluation.reading import read_prediction_file

CLASSES = ("ant", "bee", "cow")


def boxes(number):
    return [number * 30, 30, number * 30 + 20, 70]


@pytest.fixture
def dataset(make_truth):
    """Object n is in the image with stem n of `stems`. The split is sorted by name, as readers sort it."""

    def make(stems, classes=CLASSES, used=3, format="yolo", first=0, **columns):
        order = sorted(range(len(stems)), key=stems.__getitem__)
        images = [[{"box": boxes(n), "label": n % used}] for n in order]
        columns = {"category_ids": tuple(range(first, first + len(classes)))} | columns
        return make_truth(images, classes, paths=[f"val/{stems[n]}.jpg" for n in order], format=format, **columns)

    return make


@pytest.fixture
def score(tmp_path):
    """Of perfect boxes, with these ids."""

    def run(truth, image_ids, category_ids, whole=None, extra=lambda n: {}):
        rows = [
            {"image_id": id_, "category_id": category_ids[n % len(category_ids)], "score": 0.9}
            | {"bbox": [n * 30, 30, 20, 40], **extra(n)}
            for n, id_ in enumerate(image_ids)
        ]
        (tmp_path / "p.json").write_text(json.dumps(rows))
        return CocoMetric()(truth, read_prediction_file(tmp_path / "p.json", truth, lambda: whole).found)["mAP"]

    return run


NUMBERS = [str(n) for n in range(1, 13)]
LETTERS = list("abcdefghijkl")


@pytest.mark.parametrize(
    ("stems", "ids"),
    [
        (NUMBERS, range(1, 13)),
        (NUMBERS, NUMBERS),
        (NUMBERS, [sorted(NUMBERS).index(stem) + 1 for stem in NUMBERS]),
        ([str(n) for n in range(12)], range(12)),
        ([f"{n:06}" for n in range(5, 17)], range(5, 17)),
        ([f"2007_{n:06}" for n in range(12)], range(2007000000, 2007000012)),
        ([f"frame{n}" for n in NUMBERS], range(1, 13)),
        ([f"{n}_jpg.rf.É1" for n in LETTERS], [f"{n}_JPG.rf.e\u03011" for n in LETTERS]),
        (LETTERS, [f"C:\\val\\{n}.jpg" for n in LETTERS]),
        (LETTERS, range(1, 13)),
        (LETTERS, range(12)),
    ],
)
@pytest.mark.parametrize("categories", [(0, 1, 2), (1, 2, 3), CLASSES])
def test_perfect_answers_score_1_however_they_are_numbered(dataset, score, stems, ids, categories):
    assert score(dataset(stems), ids, categories) == 1
    assert score(dataset(stems, format="voc", first=1), ids, categories, CLASSES) == 1


def test_file_names_serve_as_ids_for_coco_labels_with_other_ids(dataset, score):
    assert score(dataset(NUMBERS, format="coco", first=1), range(1, 13), (0, 1, 2)) == 1


def test_names_in_the_rows_come_before_ids(dataset, score):
    def names(n):
        return {"file_name": f"{LETTERS[n].upper()}.jpg", "category_name": CLASSES[n % 3].title()}

    assert score(dataset(LETTERS), range(12, 0, -1), (2, 0, 1), extra=names) == 1


def test_the_boxes_tell_where_categories_start_if_the_ids_do_not(dataset, score):
    assert score(dataset(LETTERS, used=2), LETTERS, (1, 2)) == 1
    with pytest.raises(InputError, match="category ids could be .* from 1 or the dataset's own.*category_name"):
        score(dataset(LETTERS, used=1), LETTERS, (1,))


def test_listed_classes_may_be_numbered_by_their_sorted_names(dataset, score):
    assert score(dataset(LETTERS, ("cow", "ant", "bee")), LETTERS, (3, 1, 2)) == 1


def test_mistakes_on_rare_classes_are_not_taken_for_another_numbering(make_truth, score):
    labels = [0] * 28 + [1, 2]
    truth = make_truth([[{"box": boxes(n), "label": label}] for n, label in enumerate(labels)], CLASSES, format="voc")
    assert score(truth, range(1, 31), [1] * 28 + [3, 2], CLASSES) == pytest.approx(1 / 3)


def test_cocos_80_and_91_numberings_stand_for_each_other(make_truth, score):
    gapped = tuple(n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))
    labels, names = (0, 16, 56), [f"c{n}" for n in range(80)]  # person, dog and chair
    images = [[{"box": boxes(n), "label": label}] for n, label in enumerate(labels)]
    for own in gapped, tuple(range(80)):
        for written in (1, 18, 62), labels, (1, 17, 57):
            assert score(make_truth(images, names, category_ids=own), (1, 2, 3), written) == 1


@pytest.mark.parametrize("ids", [(1, 2), (2, 3), (1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 3)])
def test_classes_are_numbered_within_the_split_or_the_whole_dataset(dataset, score, ids):
    truth = dataset(LETTERS, ("bee", "cow"), used=2, format="voc", first=1)
    assert score(truth, [*LETTERS, "a"], ids, CLASSES, lambda n: {"score": 0.9 if n < 12 else 0.1}) == 1


def test_ids_in_an_order_that_nothing_shows_are_refused(dataset, score):
    with pytest.raises(InputError, match="image ids are not .* image_id 12 lie on the objects of a.jpg.*file_name"):
        score(dataset(LETTERS), range(12, 0, -1), (0, 1, 2))
    with pytest.raises(InputError, match="category ids are not .*2 on 'ant'.*category_name"):
        score(dataset(LETTERS, format="voc", first=1), LETTERS, (2, 1, 3), CLASSES)


def test_a_model_that_swaps_listed_classes_on_few_objects_gets_no_credit(dataset, score):
    assert score(dataset(LETTERS[:6]), LETTERS[:6], (1, 0, 2)) == pytest.approx(1 / 3)


@pytest.mark.parametrize("seed", range(10))
def test_a_poor_model_keeps_the_documented_numbering(tmp_path, make_truth, seed):
    rng = np.random.default_rng(seed)

    def box():
        return [*rng.uniform(0, 40, 2).tolist(), *rng.uniform(30, 60, 2).tolist()]

    images = [
        [{"box": [x, y, x + w, y + h], "label": n % 3}] for n, (x, y, w, h) in enumerate(box() for _ in range(40))
    ]
    truth = make_truth(images, CLASSES, format="voc", paths=sorted(f"{n}.jpg" for n in range(1, 41)))
    rows = [{"image_id": n // 2 + 1, "category_id": n % 2 + 1, "bbox": box(), "score": n / 100} for n in range(80)]
    (tmp_path / "p.json").write_text(json.dumps(rows))
    found = read_prediction_file(tmp_path / "p.json", truth).found
    assert found.scores[found.images.argsort(kind="stable")].tolist() == [row["score"] for row in rows]
    assert found.labels.tolist() == [0, 1] * len(truth)


def test_another_order_of_the_datasets_own_image_ids_is_refused(dataset, score):
    with pytest.raises(InputError, match="image ids are not the dataset's own.*file_name"):
        score(dataset(LETTERS, format="coco", first=1), range(12, 0, -1), (1, 2, 3))


@pytest.mark.parametrize("categories", [(3, 1, 2), (3, 2, 1)])
def test_another_order_of_the_datasets_own_category_ids_is_refused(dataset, score, categories):
    with pytest.raises(InputError, match="category ids are not the dataset's own.*category_name"):
        score(dataset(LETTERS, ("cow", "ant", "bee"), format="coco", first=1), range(1, 13), categories)
