import numpy as np
import pytest
import rasterio
import rasterio.shutil
from data.maps import faint_objects, write_raster
from rasterio.enums import ColorInterp

from toolbox.data.io.images import image_size, read_image
from toolbox.data.io.rasters import Raster, part_of
from toolbox.data.io.scenes import fit_bands, open_image
from toolbox.data.sample import Sample
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.errors import InputError

PLANES, BOXES = faint_objects((300, 200), 0)
NO_OBJECTS = [np.zeros((0, 2))]


def fitted(path, chosen=None):
    return fit_bands([str(path)], NO_OBJECTS, chosen)


def counts(pixels, bands):
    low, high = np.transpose(bands.levels)
    return np.moveaxis(pixels * (high - low) / 255 + low, 2, 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("striped.tif", {}),
        ("tiled.tif", {"tiled": True, "blockxsize": 64, "blockysize": 64, "compress": "zstd", "interleave": "band"}),
        ("cloud.tif", {"driver": "COG"}),
        ("a.jp2", {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True}),
        ("a.vrt", None),
    ],
)
def test_a_window_keeps_every_count_of_the_chosen_bands(tmp_path, name, options):
    if options is None:
        rasterio.shutil.copy(write_raster(tmp_path / "a.tif", PLANES), tmp_path / name, "VRT")
    else:
        write_raster(tmp_path / name, PLANES, **options)
    bands = fitted(tmp_path / name, [5, 2])
    scene = open_image(tmp_path / name, bands)
    assert (image_size(tmp_path / name), scene.shape) == ((300, 200), (200, 300, 2))
    assert counts(scene[50:150, 70:290], bands) == pytest.approx(PLANES[[4, 1], 50:150, 70:290], abs=0.05)
    assert np.array_equal(np.asarray(scene)[50:150, 70:290], scene[50:150, 70:290])
    part = part_of(str(tmp_path / name), (70, 50, 290, 150), (220, 100))
    assert np.array_equal(read_image(part, bands), scene[50:150, 70:290])


@pytest.mark.parametrize("nodata", [-9999.5, np.nan, -3.4e38])
def test_nodata_has_no_say_in_the_scale_and_its_windows_are_known(tmp_path, nodata):
    holed = PLANES.astype(np.float32)
    holed[:, :, 100:] = nodata
    bands = fitted(path := write_raster(tmp_path / "a.tif", holed, nodata=nodata))
    assert np.mean(bands.levels, 1) == pytest.approx(PLANES[:, :, :100].mean((1, 2)), abs=20)
    scene = open_image(path, bands)
    assert scene.window((100, 0, 300, 200)) is None and not scene.window((99, 0, 300, 200))[:, 1:].any()


def test_a_fourth_band_is_alpha_only_if_it_is_a_mask(tmp_path):
    planes = (PLANES[:4] // 128).astype(np.uint8)
    infrared = write_raster(tmp_path / "a.tif", planes)
    planes[3] = 255 * (np.arange(300) < 100)
    masked = write_raster(tmp_path / "b.tif", planes)
    assert rasterio.open(infrared).colorinterp[3] == rasterio.open(masked).colorinterp[3] == ColorInterp.alpha
    assert (Raster(infrared).bands, Raster(masked).bands, fitted(masked)) == ([1, 2, 3, 4], [1, 2, 3], None)
    both = fit_bands([str(infrared), str(masked)], NO_OBJECTS * 2, None)
    assert both.count == read_image(masked, both).shape[2] == open_image(masked, both).shape[2] == 4
    assert open_image(masked, None).window((100, 0, 300, 200)) is None


def test_other_bands_than_the_models_are_refused(tmp_path):
    bands = fitted(five := write_raster(tmp_path / "five.tif", PLANES))
    for source, scale, message in (
        (write_raster(tmp_path / "four.tif", PLANES[:4]), bands, "four.tif: it has 4 band.*images of 5"),
        (np.zeros((9, 9, 5), np.uint8), bands, "are uint8, and the model learnt from uint16"),
        (PLANES.T / 65535, bands, "far from the uint16 ones that the model learnt from"),
        (five, None, "five.tif: it has 5 bands, where a grey or colour picture is needed"),
    ):
        with pytest.raises(InputError, match=message):
            open_image(source, scale)
    with pytest.raises(InputError, match="different bands"):
        fit_bands([str(five), str(tmp_path / "four.tif")], NO_OBJECTS * 2, None)
    with pytest.raises(InputError, match="has the bands 1 to 5"):
        fitted(five, [6])


def test_a_vrt_leads_only_to_images_on_this_machine(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif", PLANES), vrt := tmp_path / "a.vrt", "VRT")
    (tmp_path / "notes.txt").write_text("private")
    vrt.write_text(vrt.read_text().replace("a.tif", "notes.txt"))
    with pytest.raises(InputError, match="its source 'notes.txt' is no image"):
        image_size(vrt)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_transforms_treat_every_band_alike_and_round_nothing(count):
    plane = np.random.default_rng(0).uniform(100, 101, (40, 60, 1)).astype(np.float32)
    steps = [
        {"type": "Mosaic", "img_scale": (50, 50)},
        {"type": "MixUp"},
        {"type": "Resize", "scale": (37, 37)},
        {"type": "RandomFlip", "prob": 1.0},
        {"type": "Letterbox", "scales": [(48, 64)]},
        {"type": "Pad", "size_divisor": 50},
        {"type": "RandomCrop", "crop_size": (45, 60)},
        {"type": "PhotoMetricDistortion"},
        {"type": "YOLOXHSVRandomAug"},
    ]

    def through(bands):
        sample = Sample.unlabelled(plane.repeat(bands, 2))
        return Pipeline(steps)(sample, Draw(0), lambda rng: sample).image

    assert through(count).dtype == np.float32 and len(np.unique(through(count))) > 300
    assert through(count) == pytest.approx(through(1).repeat(count, 2), abs=3 if count == 3 else 1e-3)
