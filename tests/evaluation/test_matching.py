"""The steps that work on whole arrays, against the loops that they stand for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbox.evaluation import matching

few = settings(max_examples=60, deadline=None, derandomize=True)
sizes = st.integers(0, 25)


def boxes_on_a_grid(rng, count):
    """Many share an edge, and some have no area."""
    starts = rng.integers(0, 8, (count, 2))
    return np.hstack([starts, starts + rng.integers(0, 6, (count, 2))]).astype(float)


@few
@given(st.integers(0, 999), sizes, sizes, st.sampled_from([3, 2**20]))
def test_touching_boxes(seed, count, target_count, at_once):
    rng = np.random.default_rng(seed)
    boxes, targets = boxes_on_a_grid(rng, count), boxes_on_a_grid(rng, target_count)
    boxes[rng.random(boxes.shape) < 0.02] = rng.choice([np.nan, np.inf])
    groups, target_groups = rng.integers(0, 3, count), rng.integers(0, 3, target_count)
    expected = [
        (i, j)
        for i, a in enumerate(boxes)
        for j, b in enumerate(targets)
        if groups[i] == target_groups[j] and (a[:2] < b[2:]).all() and (b[:2] < a[2:]).all()
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "AT_ONCE", at_once)
        assert list(zip(*matching.touching(boxes, targets, groups, target_groups), strict=True)) == expected


@few
@given(st.integers(0, 999), st.integers(0, 60))
def test_each_detection_takes_its_first_free_object(seed, count):
    rng = np.random.default_rng(seed)
    detections, objects, reusable = np.sort(rng.integers(0, 15, count)), rng.integers(0, 9, count), rng.random(9) < 0.2
    order, settled, taken = np.lexsort((rng.random(count), detections)), {}, set()
    for pair in order:
        if detections[pair] not in settled and (reusable[objects[pair]] or objects[pair] not in taken):
            settled[detections[pair]] = pair
            taken.add(objects[pair])
    assert matching.take_in_turn(order, detections, objects, reusable).tolist() == list(settled.values())


@few
@given(st.integers(0, 999), sizes)
def test_ranks(seed, count):
    rng = np.random.default_rng(seed)
    images, labels = rng.choice([0, 1, 70_000], count), np.sort(rng.integers(0, 3, count))
    keys = list(zip(images, labels, strict=True))
    assert matching.rank_within_groups(images, labels).tolist() == [keys[:at].count(key) for at, key in enumerate(keys)]
