"""Quicker ways that must give what the plain ones do."""

import pickle

import cv2
import numpy as np
import pytest
import shapely

from toolbox.data.clipping import clip_objects
from toolbox.data.io import cache
from toolbox.data.sample import Sample
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline, Transform
from toolbox.tasks.detection import DetectionDataset


def upright(boxes):
    return np.asarray(boxes, float)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("seed", range(12))
def test_a_window_of_a_resized_image_is_the_same_without_resizing_the_rest(seed, dtype):
    pixels = cv2.resize(np.random.default_rng(seed).integers(0, 256, (15, 20, 3), np.uint8), (80, 60)).astype(dtype)
    sample = Sample(pixels, upright([[5, 5, 50, 40], [30, 20, 78, 58]]), np.arange(2), np.zeros(2, bool), (80, 60))
    steps = [
        {"type": "RandomResize", "scale": (80, 60), "ratio_range": (0.3, 3)},
        {"type": "RandomCrop", "crop_size": (48, 40)},
    ]
    pipeline, draw, expected = Pipeline(steps), Draw(0, seed), sample
    for number, step in enumerate(pipeline.steps):
        expected = step(expected, draw.rng(number))
    found = pipeline(sample, draw)
    np.testing.assert_allclose(found.image.astype(float), expected.image, atol=1)
    assert found.image.dtype == dtype and np.array_equal(found.corners, expected.corners)


def test_upright_boxes_are_clipped_as_shapely_clips_them():
    rng = np.random.default_rng(0)
    starts = rng.uniform(-30, 60, (200, 2))
    boxes = np.hstack([starts, starts + rng.uniform(1, 70, (200, 2))])
    corners, shares = clip_objects(upright(boxes), (50, 40))
    whole = shapely.box(*boxes.T)
    visible = shapely.intersection(whole, shapely.box(0, 0, 50, 40))
    np.testing.assert_allclose(shares, shapely.area(visible) / shapely.area(whole), atol=1e-12)
    np.testing.assert_allclose(corners[shares > 0], upright(shapely.bounds(visible[shares > 0])))


@pytest.mark.parametrize(
    ("memory", "kept", "copied"), [(2**30, True, True), (2**18, True, False), (2**15, False, False)]
)
def test_by_default_all_images_are_kept_or_none(monkeypatch, memory, kept, copied):
    monkeypatch.setattr(cache, "memory_bytes", lambda: memory)
    pixels = cache.PixelCache(np.full((50, 2), 10), None)
    assert [pixels.lacks(index) for index in range(50)] == [kept] * 50
    assert pickle.loads(pickle.dumps(pixels)).lacks(0) == copied  # as a spawned worker gets it


class Blot(Transform):
    def __call__(self, sample, rng):
        sample.image[:] = 0
        return sample


class BlottedData(DetectionDataset):
    def sample(self, index):
        return Blot()(super().sample(index), None)


@pytest.mark.parametrize(("kind", "steps"), [(DetectionDataset, [Blot()]), (BlottedData, [])])
def test_a_plugin_may_write_on_an_image_without_changing_the_cache(scenes, kind, steps):
    data = kind([], str(scenes))
    data.open_for_training(DetectionDataset([]))
    data.pipeline.steps = steps
    assert not data.batch([Draw(0)], (80, 64)).inputs.any()
    assert DetectionDataset.sample(data, 0).image.any()
