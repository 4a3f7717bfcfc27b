import re
from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from toolbox.visualization import render_report

RED = np.full((20, 40, 3), (200, 30, 30), np.uint8)


class Page(HTMLParser):
    def __init__(self, **given):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        empty = {"title": "run", "facts": {}, "curves": {}, "metrics": None, "samples": []}
        self.html = render_report(**empty | given)
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data.strip())

    def after(self, text, count=1):
        return self.texts[self.texts.index(text) + 1 :][:count]


def test_scores_show_under_their_names_and_null_as_not_available():
    per_class = {"cat": {"mAP": 0.25, "objects": 1200}, "dog": {"mAP": None, "objects": 0}}
    page = Page(metrics={"mAP": 0.5678, "APs": None, "max_detections": 100, "per_class": per_class})
    assert [page.after(name) for name in ("mAP", "APs", "max_detections")] == [["0.568"], ["n/a"], ["100"]]
    assert page.after("cat", 5) == ["0.250", "1,200", "dog", "n/a", "0"]


def test_the_keys_of_other_tasks_show_too():
    page = Page(metrics={"cer": 0.125, "per_class": {"seven": 0.5}})
    assert page.after("cer") + page.after("seven") == ["0.125", "0.500"]


def test_a_run_with_nothing_to_show_says_so():
    page = Page(curves={"train/loss": []})
    assert "No validation scores yet." in page.texts
    assert not {"svg", "table", "img"} & set(page.tags)


def test_a_lone_point_is_a_dot():
    assert Page(curves={"val/mAP": [(10, 0.5)]}).tags.count("circle") == 1


@pytest.mark.parametrize("text", ['"><script>alert(1)</script>', "$x$", "_a", "{{ 1 + 1 }}", "数据 & é"])
def test_what_users_wrote_stays_text(text):
    page = Page(
        title=text,
        facts={text: text},
        curves={f"train/loss_{text}": [(1, 1.0)]},
        metrics={"per_class": {text: {"mAP": 0.5}}},
        samples=[(text, RED)],
    )
    assert "script" not in page.tags
    assert page.texts.count(text) == 7  # the title twice, the fact twice, the curve, the class, the sample


def test_a_file_name_that_is_not_utf8_can_be_written():
    assert b"caf?.jpg" in Page(samples=[("caf\udce9.jpg", RED)]).html.encode()


def test_the_page_holds_its_pictures_and_fetches_nothing():
    page = Page(curves={"train/lr": [(1, 0.1)]}, samples=[("wide", np.tile(RED, (1, 100, 1)))])
    assert all(link.startswith("data:") for link in page.links)
    assert not re.search(r"https?:|url\(|@import", page.html)
    picture = Image.open(BytesIO(b64decode(page.links[-1].partition(",")[2])))
    assert picture.size == (1600, 8)
    assert picture.getpixel((4, 4)) == pytest.approx((200, 30, 30), abs=4)
