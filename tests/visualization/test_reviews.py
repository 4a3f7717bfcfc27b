import numpy as np
import pytest
from visualization.reviewed import classified, detected, read

from toolbox.visualization import render_report
from toolbox.visualization.parts import Comparison, Matrix, Mistake, Share, Table

A, B, C = [10, 20, 50, 60], [100, 20, 140, 60], [200, 20, 240, 60]


def parts(review, kind):
    return [part for section in review.sections for part in section.parts if isinstance(part, kind)]


def rows(table):
    return [[cell.value if isinstance(cell, Share) else cell for cell in row] for row in table.rows]


def facts(review):
    return [finding.fact for finding in review.findings]


def page(review):
    return render_report(title="run", facts={}, curves={}, metrics={}, review=review)


def test_a_detectors_worst_images_come_first_with_each_box_under_its_verdict(tmp_path):
    perfect = [[*A, 0]], [[*A, 0, 0.6]]
    misnamed = [[*A, 0]], [[*A, 1, 0.9]]
    worst = [[*A, 0], [*B, 1], [*C, 0]], [[*A, 1, 0.8], [*B, 1, 0.6], [0, 100, 9, 109, 0, 0.595]]
    review = detected(tmp_path, [perfect, misnamed, worst])
    first, second = parts(review, Comparison)
    assert (first.name, first.picture[0, 0, 0], second.name) == ("2.png", 2, "1.png")
    assert [text for _, text in first.tags] == ["1 class", "1 missed"]
    # The picture is twice the size of the image.
    assert {box.hint: box.corners[0] + box.corners[2] for box in first.labels} == {
        "cat: class": [20, 40, 100, 120],
        "dog: correct": [200, 40, 280, 120],
        "cat: missed": [400, 40, 480, 120],
    }
    assert [box.hint for box in first.detections] == ["dog 0.60: correct", "dog 0.80: class"]
    assert facts(review)[0] == "Wrong classes: 2 of 3 mistakes. Most often, “cat” is taken for “dog”."
    assert "At score 0.60, the best threshold, the model finds 40% of the objects, and 50% of" in facts(review)[-1]
    assert [picture[5, 5, 0] for picture in review.previews] == [0, 1, 2]


@pytest.mark.parametrize(
    ("image", "fact"),
    [
        (([[*A, 0]], []), "The model detects nothing."),
        (([[*A, 0]], [[*B, 0, 0.9]]), "No detection matches any of the 1 object, at any score."),
        (([], [[*B, 0, 0.9]]), "This split has no objects to find, and got 1 detection at score 0.30."),
        (([], []), "This split has no objects to find, and got 0 detections at score 0.30."),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_no_detections_or_no_objects_is_the_finding(tmp_path, image, fact):
    review = detected(tmp_path, [image])
    assert facts(review) == [fact]
    assert fact in page(review) and "nan" not in page(review).replace("base64,", ">").split("<image")[0]


def test_small_objects_loose_boxes_and_a_weak_class_are_named(tmp_path):
    image = [[*A, 0], [100, 20, 110, 30, 1]], [[10, 20, 50, 44, 0, 0.9]]  # IoU 0.6
    assert facts(detected(tmp_path, [image] * 20, samples=0))[:-1] == [
        "Missed objects: 20 of 20 mistakes, 20 of them “dog”.",
        "“dog” lags behind: AP50 0.00 on 20 objects, against 1.00 for the other classes.",
        "Only 0% of the objects under 32 × 32 pixels are found, against 100% of larger ones.",
        "Boxes fit loosely: 100% of the right ones have an IoU under 0.75.",
    ]


def test_a_thousand_classes_and_boxes_fit_in_a_small_page(tmp_path):
    boxes = [[x, y, x + 4, y + 4] for x in range(0, 250, 5) for y in range(0, 100, 5)]
    objects = [[*box, label] for label, box in enumerate(boxes)]
    found = [[*box, label - (label >= 990), 0.9] for label, box in enumerate(boxes)]
    review = detected(tmp_path, [(objects, found)], [f"c{label}" for label in range(1000)])
    (matrix,), (image,) = parts(review, Matrix), parts(review, Comparison)
    assert matrix.names[:2] + matrix.names[-2:] == ["c990", "c989", "other classes", "background"]
    assert (len(matrix.names), matrix.counts[0][1], np.sum(matrix.counts)) == (22, 1, 1000)
    assert sum(box.colour == "class" for box in image.detections) == 10
    assert len(page(review)) < 250_000


def test_a_classifiers_matrix_table_and_surest_mistakes(tmp_path):
    answers = [("cat", "cat", 0.9), ("cat", "dog", 0.6), ("cat", "dog", 0.95), ("dog", "dog", 1), ("ox", "cat", 0.7)]
    review = classified(tmp_path, answers)
    assert parts(review, Matrix)[0].counts == [[1, 2, 0], [0, 1, 0], [1, 0, 0]]
    np.testing.assert_equal(
        rows(parts(review, Table)[0]), [["ox", 1, 0, np.nan], ["cat", 3, 1 / 3, 1 / 2], ["dog", 1, 1, 1 / 3]]
    )
    worst = [(m.name, m.picture[0, 0, 0], m.truth[0][0], m.prediction[0][0]) for m in parts(review, Mistake)]
    assert worst == [("2.png", 2, "cat", "dog"), ("4.png", 4, "ox", "cat"), ("1.png", 1, "cat", "dog")]
    assert facts(review)[0] == "“cat” taken for “dog”: 2 of 3 mistakes."
    assert facts(review)[-1].startswith("The model is sure of 1 of its 3 wrong answers")
    assert len(list(review.previews)) == 5


def test_a_recognisers_confusions_and_marked_mistakes(tmp_path):
    answers = [("B00K", "BOOK", 0.5), ("10 a", "10a", 0.8), ("é", "e\u0301", 0.9), ("ab", "abc", 0.6)]
    review = read(tmp_path, answers)
    confusions, lengths = map(rows, parts(review, Table))
    assert confusions == [["“0”", "“O”", 2, 2 / 3], ["space", "nothing", 1, 1], ["nothing", "“c”", 1, None]]
    assert lengths == [["1", 1, 1], ["2", 1, 0], ["4", 2, 0]]
    assert [(m.picture[0, 0, 0], m.truth, m.prediction) for m in parts(review, Mistake)] == [
        (1, [("10", False), (" ", True), ("a", False)], [("10a", False)]),
        (3, [("ab", False)], [("ab", False), ("c", True)]),
        (0, [("B", False), ("00", True), ("K", False)], [("B", False), ("OO", True), ("K", False)]),
    ]
    assert facts(review) == ["Replaced characters: 2 of 4 errors. The commonest is “0” read as “O”, 2 times."]
    assert len(list(review.previews)) == 4


@pytest.mark.parametrize(
    ("task", "answers", "fact"),
    [
        (classified, [("a", "a", 1)], "Every sample is right."),
        (classified, [("a", "b", 0.6), ("b", "b", 0.6)], "The model calls every sample “b”."),
        (read, [("", "", 1)], "Every sample is right."),
        (read, [("ab", "", 1)], "The model reads nothing in any image."),
        (read, [("ab", "Ab", 0.5)], "Only the letter case is wrong in 1 of 1 misread text."),
        (read, [("a", "a", 1), ("abc", "ab", 0.5)] * 20, "Only 0% of the texts over 2 characters are read exactly"),
    ],
)
def test_findings_of_the_other_tasks(tmp_path, task, answers, fact):
    assert fact in page(task(tmp_path, answers))


@pytest.mark.parametrize("task", [classified, read])
def test_samples_bound_the_pictures(tmp_path, task):
    assert [page(task(tmp_path, [("a", "b", 0.9)] * 9, count)).count("<img") for count in (0, 2)] == [0, 8]
