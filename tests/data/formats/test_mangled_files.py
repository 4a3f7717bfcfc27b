"""Whatever a label file holds, the outcome is sound labels or an InputError."""

import json

import numpy as np
import pytest
from data.formats.test_hrsc import XML
from data.labelled import coco_document, voc_text, write, write_json
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbox.data.splits import read_split
from toolbox.errors import InputError

SAMPLES = {
    "coco.json": json.dumps(coco_document(["a.jpg", "b.jpg"], {1: "cat", 2: "dog"})),
    "voc.xml": '<?xml version="1.0" encoding="utf-8"?>' + voc_text(filename="a.jpg"),
    "hrsc.xml": XML,
    "dota.txt": "gsd:1\n10 0 20 10 10 20 0 10 ship 1\n1 1 5 1 5 5 1 5 plane\n",
}
SPLINTERS = [
    b"-",
    b"e999",
    b"nan",
    b"\0",
    b"\\u0000",
    b"\\ud800",
    b"9" * 5000,
    b"[" * 5000,
    b"\xff\xfe",
    b"\n",
]
EDITS = st.tuples(st.integers(0, 999), st.integers(0, 6), st.sampled_from(SPLINTERS) | st.binary(max_size=3))
ODD = st.sampled_from([10**400, -(2**63), "\ud800", "a\0", "x" * 5000, "²", "1", "/", [[1]] * 4, [1e308] * 4])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | ODD
VALUES = SCALARS | st.lists(SCALARS, max_size=4) | st.dictionaries(st.just("id"), SCALARS)
KEYS = {
    "images": ["id", "file_name", "width"],
    "annotations": ["image_id", "category_id", "bbox", "area", "iscrowd"],
    "categories": ["id", "name"],
}


def check(path):
    try:
        labels = read_split(path, need_images=False)
    except InputError as error:
        assert path.name in str(error)
        return
    assert labels.corners.shape == (labels.offsets[-1], 4, 2) and np.isfinite(labels.corners).all()
    assert labels.sizes.shape == (len(labels), 2) and (labels.sizes >= 0).all()
    assert set(labels.labels.tolist()) <= set(range(len(labels.classes)))


@pytest.mark.parametrize("name", SAMPLES)
@given(edits=st.lists(EDITS, min_size=1, max_size=2))
def test_mangled_bytes(tmp_path_factory, name, edits):
    data = SAMPLES[name].encode()
    for position, removed, inserted in edits:
        position %= len(data)
        data = data[:position] + inserted + data[position + removed :]
    check(write(tmp_path_factory.getbasetemp() / "mangled/labels" / name, data))


@pytest.mark.parametrize(("section", "key"), [(section, key) for section, keys in KEYS.items() for key in keys])
@settings(max_examples=settings().max_examples // 3)
@given(value=VALUES)
def test_any_value_in_any_coco_field(tmp_path_factory, section, key, value):
    document = coco_document(["a.jpg", "b.jpg"], {1: "cat", 2: "dog"})
    document[section].append(document[section][-1] | {"id": 9, key: value})
    check(write_json(tmp_path_factory.getbasetemp() / "mangled/labels/fields.json", document))
