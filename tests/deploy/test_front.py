"""The nodes before the network, around one that gives back what it gets."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbox.apis.exporting import probe_images
from toolbox.data.io.bands import Bands
from toolbox.data.io.images import read_image
from toolbox.data.sample import Sample
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.deploy.front import with_front

ECHO = """<ir_version: 10, opset_import: ["": 18]>
echo (KIND[B, H, W, C] images, int64[B, 2] sizes, float[6] frame) => (KIND[B, H, W, C] a, int64[B, 2] b, float[6] c)
{ a = Identity(images) b = Identity(sizes) c = Identity(frame) }"""
RESIZE = {"type": "Resize", "scale": (90, 61)}


def session(steps, bands=None):
    network = onnx.parser.parse_model(ECHO.replace("KIND", "float" if bands else "uint8"))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(with_front(network, steps, 0, 1, bands, {}).SerializeToString(), options)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [RESIZE],
        [RESIZE | {"interpolation": "antialias", "round_down": True}],
        [RESIZE | {"keep_ratio": False, "interpolation": "bilinear"}],
        [RESIZE, {"type": "Pad", "size": (70, 70), "size_divisor": 32, "pad_val": 114}],
        [{"type": "Letterbox", "scales": [(64, 96)]}, {"type": "ShiftBoxes", "offset": (-1, -1)}],
    ],
)
@settings(max_examples=12)
@given(size=st.tuples(st.integers(30, 700), st.integers(30, 700)))
def test_it_gives_the_pixels_of_the_pipeline(steps, size):
    (image,), pipeline = probe_images([size]), Pipeline(steps)
    expected = pipeline(Sample.unlabelled(image), Draw(0))
    pixels, sizes, frame = session(pipeline.steps).run(None, {"images": image[None].repeat(2, 0)})
    assert sizes.tolist() == [list(expected.size)] * 2
    # torch's "antialias" rounds after each of its two passes.
    assert np.abs(pixels[1] - expected.image.astype(int)).max() <= 1 + ("antialias" in str(steps))
    assert frame == pytest.approx([*expected.matrix.diagonal()[:2], *expected.matrix[:2, 2], *size])


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
def test_it_takes_the_datas_own_type_and_bands(dtype):
    image = np.random.default_rng(0).integers(900, 3000, (61, 90, 5)).astype(dtype)
    image[0, 0], image[1, 1] = 7, np.nan if "float" in dtype else 60_000
    bands = Bands(5, [5, 2], dtype, [[1000, 2000], [1500, 1600]], [[950, 2900]] * 2, nodata=7)
    pixels = session(Pipeline([RESIZE]).steps, bands).run(None, {"images": image[None]})[0]
    assert pixels[0] == pytest.approx(read_image(image, bands), abs=1e-3) and not pixels[0, 0, 0].any()
