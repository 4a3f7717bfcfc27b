"""A JPEG that is far larger than a model's input is decoded smaller."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import toolbox
from toolbox.data.io.images import read_image, read_shrunk
from toolbox.data.transforms import Pipeline
from toolbox.errors import InputError


@pytest.mark.parametrize(
    ("size", "factor"), [((4032, 3024), 2), ((6000, 4000), 4), ((6002, 4000), 2), ((4033, 3024), 1), ((2560, 1920), 1)]
)
def test_the_factor_keeps_whole_sides_and_leaves_pixels_to_average(size, factor):
    assert Pipeline([{"type": "Resize", "scale": (640, 640)}]).shrinking(size) == factor
    assert Pipeline([{"type": "Resize", "scale": (640, 640), "interpolation": "bilinear"}]).shrinking(size) == 1
    assert Pipeline([]).shrinking(size) == 1


@pytest.mark.parametrize(("orientation", "mode"), [(1, "RGB"), (6, "RGB"), (3, "L"), (8, "CMYK")])
def test_a_shrunk_image_is_upright_and_has_the_means_of_the_pixels(scenes, tmp_path, orientation, mode):
    (exif := Image.Exif())[0x112] = orientation
    Image.open(min(scenes.rglob("*.jpg"))).resize((640, 512)).convert(mode).save(file := tmp_path / "a.jpg", exif=exif)
    whole, (small, factor, _) = read_image(file), read_shrunk(file, lambda _: 4)
    assert factor == 4 and np.abs(np.asarray(Image.fromarray(whole).reduce(4), float) - small).mean() < 1


def test_prediction_and_scoring_agree_with_each_other_and_with_the_whole_image(tbx, trained, scenes, tmp_path):
    predictor, photo = toolbox.load(trained.checkpoint), tmp_path / "data/a.jpg"
    photo.parent.mkdir()
    Image.open(min(scenes.rglob("val*.jpg"))).resize((1600, 1280)).save(photo, quality=95)
    (shrunk,), (whole,) = (predictor(each, score_thr=0.05) for each in (photo, read_image(photo)))
    assert shrunk.origin.small and shrunk.size == (1600, 1280) and np.array_equal(shrunk.origin.read(), whole.source)
    torch.testing.assert_close(shrunk.detections.scores[:2], whole.detections.scores[:2], atol=0.01, rtol=0)
    torch.testing.assert_close(shrunk.detections.boxes[:2], whole.detections.boxes[:2], atol=3, rtol=0)
    assert not predictor(photo, tile=1024)[0].origin.small

    (left, top, right, bottom), label = shrunk.detections.boxes[0].tolist(), int(shrunk.detections.labels[0])
    labels = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 1600, "height": 1280}],
        "categories": [{"id": at, "name": name} for at, name in enumerate(predictor.classes)],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": label, "bbox": [left, top, right - left, bottom - top]}
        ],
    }
    (file := photo.with_name("val.json")).write_text(json.dumps(labels))
    status, output, errors = tbx("test", trained.checkpoint, "--data", file, "--json", "--out", tmp_path / "out")
    assert status == 0 and json.loads(output)["mAP"] == pytest.approx(1), errors
    best = max(row["score"] for row in json.loads((tmp_path / "out/results.json").read_text()))
    assert best == pytest.approx(float(shrunk.detections.scores[0]), abs=2e-5)


def test_a_result_outlives_its_file_and_a_damaged_file_is_named(trained, scenes, tmp_path):
    predictor, photo = toolbox.load(trained.checkpoint), tmp_path / "a.jpg"
    Image.open(min(scenes.rglob("val*.jpg"))).resize((1600, 1280)).save(photo)
    whole, (result,) = read_image(photo), predictor(photo)
    photo.write_bytes(photo.read_bytes()[:5000])
    assert result.origin.small and np.array_equal(result.origin.read(), whole)
    with pytest.raises(InputError, match=r"a\.jpg: cannot read"):
        predictor(photo)
