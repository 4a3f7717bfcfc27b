import json

import pytest

from toolbox.evaluation import plain_results as reader

ROWS = [{"image_id": 9 - n // 3, "category_id": n % 2, "bbox": [n, 1.5, 2, 3], "score": n / 10} for n in range(9)]


@pytest.fixture(params=[1, 100, 2**17])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PART", request.param)

    def read(text, encoding="utf-8"):
        (tmp_path / "a.json").write_text(text, encoding)
        return reader.plain_results(tmp_path / "a.json")

    return read


@pytest.mark.parametrize(("indent", "encoding"), [(None, "utf-8"), (2, "utf-16")])
def test_every_row_is_read_wherever_the_parts_end(read, indent, encoding):
    rows = read(json.dumps(ROWS, indent=indent), encoding)
    assert [rows.image_keys[at].id for at in rows.images] == [str(row["image_id"]) for row in ROWS]
    assert [rows.class_keys[at].id for at in rows.classes] == [str(row["category_id"]) for row in ROWS]
    assert rows.boxes.tolist() == [[n, 1.5, n + 2, 4.5] for n in range(9)]
    assert rows.scores.tolist() == [row["score"] for row in ROWS]


@pytest.mark.parametrize(
    "odd",
    [{"segmentation": []}, {"image_id": "}, {"}, {"image_id": 2**70}, {"bbox": [0, 0, -1, 1]}, {"score": float("nan")}],
)
def test_a_file_with_anything_else_is_left_to_the_full_reader(read, odd):
    assert read(json.dumps([*ROWS, ROWS[0] | odd, *ROWS])) is None


@pytest.mark.parametrize("text", ["", json.dumps(ROWS)[:-1], json.dumps(ROWS)[1:], json.dumps(ROWS) * 2])
def test_so_is_one_that_is_not_one_whole_list(read, text):
    assert read(text) is None
