"""An object is a coloured shape with dots on it, so its pixels say where its fields must be."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbox.data.sample import Sample
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.data.transforms.base import GeometricTransform, MixingTransform
from toolbox.errors import InputError
from toolbox.registry import TRANSFORMS
from toolbox.structures import Fields, Keypoints, Mask, Masks, Skeleton

SETTINGS = {
    "Resize": {"scale": (300, 170), "keep_ratio": False},
    "RandomResize": {"scale": (260, 200), "ratio_range": (0.8, 1.4)},
    "RandomChoiceResize": {"scales": [(160, 160), (300, 300)]},
    "Letterbox": {"scales": [(260, 260)]},
    "RescaleToHeight": {"height": 120},
    "RandomCrop": {"crop_size": (120, 100), "around_object": 0.5},
    "RandomFlip": {"prob": 1, "direction": ["horizontal", "vertical", "diagonal"]},
    "RandomRotate": {"prob": 1},
    "Pad": {"size": (260, 260)},
    "ShiftBoxes": {"offset": (-0.4, -0.4)},
    "Mosaic": {"img_scale": (200, 160)},
}
OURS = [name for name in TRANSFORMS.names() if TRANSFORMS.get(name).__module__.startswith("toolbox.")]
SHAPE = np.array([[0, 0], [70, 0], [70, 24], [30, 24], [30, 60], [0, 60]])
DOTS = np.array([[12, 12], [58, 12], [14, 48]])


def sample(rng, as_pixels):
    origin = rng.integers(5, 90, 2)
    mask = Mask.from_coco([(SHAPE + origin).ravel().tolist()]).moved(np.eye(3), (200, 160))
    image = np.zeros((160, 200, 3), np.uint8)
    image[np.asarray(mask)] = 0, 255, 0
    for x, y in DOTS[:1] + origin:
        image[y - 5 : y + 5, x - 5 : x + 5, 0] = 255
    mask = Mask.of_pixels(np.asarray(mask)) if as_pixels else mask
    points = torch.tensor(np.column_stack([DOTS + origin, [2.0, 2, 2]]))[None]
    fields = Fields({"mask": Masks([mask]), "keypoints": Keypoints(points, Skeleton(["red", "left", "right"]))})
    corners = np.array([[[0.0, 0], [70, 0], [70, 60], [0, 60]]]) + origin
    return Sample(image, corners, np.zeros(1, int), np.zeros(1, bool), (200, 160), fields=fields)


def test_the_one_transform_that_bends_images_refuses_objects():
    with pytest.raises(InputError, match="boxes cannot follow"):
        Pipeline([{"type": "RandomWarp"}])(sample(np.random.default_rng(0), False), Draw(0))


@pytest.mark.parametrize("name", [name for name in OURS if name != "RandomWarp"])
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), as_pixels=st.booleans())
def test_a_mask_its_keypoints_and_its_box_stay_together(name, seed, as_pixels):
    before, pipeline = (
        sample(np.random.default_rng(seed), as_pixels),
        Pipeline([{"type": name, **SETTINGS.get(name, {})}]),
    )
    after = pipeline(before, Draw(0, position=seed), lambda rng: sample(rng, as_pixels))
    if not isinstance(pipeline.steps[0], GeometricTransform | MixingTransform):
        assert after.size == before.size and np.array_equal(after.corners, before.corners)
        after = replace(after, image=before.image)
    red, green, blue = after.image.astype(int).transpose(2, 0, 1)
    painted, covered = green - blue > 64, np.zeros(after.size[::-1], bool)
    for corners, mask, points in zip(after.corners, *(each.values for each in after.fields.values()), strict=True):
        pixels = np.asarray(mask.moved(np.eye(3), after.size))
        covered |= pixels
        assert not (core(pixels) & ~painted).any()
        assert shapely.contains_xy(shapely.Polygon(corners).buffer(1.5), *(np.argwhere(pixels).T[::-1] + 0.5)).all()
        places = points[:, :2].numpy()
        (a, b), (c, d) = places[1:] - places[0]
        assert a * d - b * c > 0  # left and right keep their sense
        for index, (x, y) in enumerate(places.astype(int)):
            if points[index, 2] and 1 < x < after.size[0] - 2 and 1 < y < after.size[1] - 2:
                assert pixels[y - 2 : y + 3, x - 2 : x + 3].any()
                assert index or (red - blue)[y - 2 : y + 3, x - 2 : x + 3].max() > 64
    if len(after.corners) == {"Mosaic": 4, "MixUp": 2}.get(name, 1):
        assert not (core(painted) & ~covered).any()


def core(pixels):
    return cv2.erode(pixels.astype(np.uint8), np.ones((5, 5)), borderValue=0).astype(bool)
