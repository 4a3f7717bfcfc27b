"""From a GeoTIFF and a layer to a layer of detections."""

import json

import numpy as np
import pytest
import rasterio
import shapely
import torch
from affine import Affine
from data.maps import PLACE, UTM, on_map, read_features, write_layer, write_raster, write_scene
from pyogrio import raw
from runs import TINY, finish, start, stored

import toolbox
from toolbox.config import load_config
from toolbox.data.io.rasters import Raster
from toolbox.data.seeding import Draw
from toolbox.engine.builder import Builder
from toolbox.models.base import build_model
from toolbox.tasks.detection.areas import SceneSplits
from toolbox.tasks.detection.dataset import DetectionDataset

CROP = {"type": "RandomCrop", "crop_size": (64, 64), "around_object": 0.8}
IN_WINDOWS = {
    "train_dataloader.dataset.pipeline": [CROP],
    "val_dataloader.dataset.pipeline": [],
    "global_batch_size": 4,
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    write_scene(folder := tmp_path_factory.mktemp("site"), size=(480, 400))
    return folder


@pytest.fixture(scope="module")
def run(site, tmp_path_factory):
    return toolbox.train(TINY, site, tmp_path_factory.mktemp("run"), iters=150, bands=[5, 1], cfg_options=IN_WINDOWS)


def test_one_scene_is_divided_so_that_no_pixel_is_shared(site):
    train, val = SceneSplits(site).for_training()
    areas = [shapely.MultiPoint(Raster(each.paths[0]).georeference.outline()).convex_hull for each in (train, val)]
    assert (areas[0] & areas[1]).area == 0 and (areas[0] | areas[1]).area == 240 * 200
    assert 0.1 < len(val.labels) / (len(val.labels) + len(train.labels)) < 0.3


@pytest.mark.parametrize("sites", [1, 6])
def test_dates_of_one_place_are_on_one_side(tmp_path, sites):
    for seed in range(2 * sites):
        write_scene(tmp_path, f"s{seed}", (200, 150), seed, PLACE * Affine.translation(900 * (seed // 2), 0))
    sides = SceneSplits(tmp_path).for_training()
    outlines = (
        [shapely.MultiPoint(Raster(path).georeference.outline()).convex_hull for path in s.paths] for s in sides
    )
    train, val = map(shapely.union_all, outlines)
    assert (train & val).area == 0 < min(val.area, train.area) and len(sides[1]) == 2


def test_a_test_scores_the_held_out_area_and_says_when_it_does_not(run):
    assert run.metrics["AP50"] > 0.3 and "shared_images" not in run.metrics
    assert toolbox.evaluate(run.checkpoint)["mAP"] == pytest.approx(run.metrics["mAP"], abs=1e-3)
    assert toolbox.evaluate(run.checkpoint, split="all")["shared_images"] == 1
    facts = stored(run.work_dir)["facts"]
    assert facts["ground"]["resolution"] == pytest.approx(0.5, rel=1e-3) and facts["bands"]["used"] == [5, 1]


def test_a_layer_of_detections_scores_as_the_model_does(run, tbx, tmp_path):
    write_scene(new := tmp_path / "new", seed=1)
    options = [run.checkpoint, new / "scene.tif", "--out", out := tmp_path / "out", "--score-thr", 0.05]
    assert tbx("predict", *options)[0] == tbx("predict", *options, "--gpkg")[0] == 0
    scores = [json.loads(tbx("eval", new, out / name, "--json")[1])["AP50"] for name in ("scene.geojson", "scene.gpkg")]
    assert scores == pytest.approx([toolbox.evaluate(run.checkpoint, new)["AP50"]] * 2, abs=0.01) and scores[0] > 0.3
    box = json.loads((out / "predictions.jsonl").read_text())["detections"][0]["box"]
    shapes, properties = read_features(out / "scene.geojson")
    assert shapely.hausdorff_distance(shapes[0], on_map(shapely.box(*box), target="EPSG:4326")) < 1e-7
    assert list(properties[0]) == ["label", "score", "length", "width", "bearing"]
    assert raw.read(out / "scene.gpkg")[0]["crs"] == UTM


def test_finer_images_are_resampled_and_nodata_is_skipped(run, tmp_path):
    planes, _ = write_scene(tmp_path, seed=1)
    fine = write_raster(tmp_path / "fine.tif", planes.repeat(2, 1).repeat(2, 2), PLACE * Affine.scale(0.5))
    empty = write_raster(tmp_path / "empty.tif", np.zeros((5, 900, 900), np.uint16), nodata=0)
    usual, finer, nothing = toolbox.load(run.checkpoint)([tmp_path / "scene.tif", fine, empty], score_thr=0.05)
    assert finer.boxes[:5] == pytest.approx(2 * usual.boxes[:5], abs=0.5) and len(usual) >= 5 and not len(nothing)


def test_scenes_of_two_resolutions_train_at_one(tmp_path):
    write_scene(tmp_path, "a"), write_scene(tmp_path, "b", seed=1, transform=PLACE * Affine.scale(2, -2))
    facts = (dataset := DetectionDataset([CROP], str(tmp_path))).open_for_training(DetectionDataset([]))
    sizes = [np.median(np.ptp(dataset.sample(index).corners, axis=1)) for index in (0, 1)]
    assert facts["ground"]["resolution"] == pytest.approx(0.5, rel=1e-3) and 1.7 < sizes[1] / sizes[0] < 2.3


def test_predictions_among_the_data_are_no_labels_and_one_bad_scene_stops_no_other(run, tmp_path, tbx):
    planes, boxes = write_scene(tmp_path, "a")
    write_scene(tmp_path, "b", seed=1)
    coarse = write_raster(tmp_path / "far/coarse.tif", planes, PLACE * Affine.translation(9e4, 0) * Affine.scale(60))
    status, _, errors = tbx("predict", run.checkpoint, coarse, tmp_path, "--out", found := tmp_path / "found")
    assert status == 2 and "coarse.tif: a pixel is 30 m" in errors and (found / "b.geojson").exists()
    assert SceneSplits(tmp_path).for_scoring().counts[0] == len(boxes)
    assert "no layer for b.tif" in tbx("eval", tmp_path, found / "a.geojson")[2]
    assert json.loads(tbx("eval", tmp_path, found, "--json")[1])["AP50"] > 0.2


def test_training_reads_only_windows_with_data_of_a_large_scene(tmp_path, monkeypatch):
    boxes = sparse_scene(tmp_path, 6000, 2)
    dataset, windows, read = DetectionDataset([CROP | {"around_object": 0.2}], str(tmp_path)), [], Raster.read
    dataset.open_for_training(DetectionDataset([]))
    monkeypatch.setattr(Raster, "read", lambda self, window, *rest: windows.append(window) or read(self, window, *rest))
    batch = dataset.batch([Draw(0, position=position) for position in range(12)], (64, 64))
    assert batch.inputs.flatten(1).any(1).all() and max(w[2] - w[0] for w in windows) == 64 and len(boxes) > 20


@pytest.mark.parametrize("bands", [2, 5])
@pytest.mark.parametrize("name", ["fcos_lite", "dinov2_lite"])
def test_pretrained_first_layers_see_a_grey_image_as_before(tmp_path, name, bands):
    spec, facts = load_config(name, {"model.backbone.init_cfg": None})["model"], {"classes": ["a"]}
    colour = build_model(spec, facts).eval()
    torch.save(colour.backbone.state_dict(), tmp_path / "weights.pth")
    config = load_config(name, {"model.backbone.init_cfg.checkpoint": str(tmp_path / "weights.pth")})
    wide = Builder(config).model(facts | {"bands": {"used": [1] * bands}}).eval()
    wide.init_weights()
    grey = torch.randn(1, 1, 32, 32)
    expected, found = colour.backbone(grey.expand(1, 3, 32, 32))[-1], wide.backbone(grey.expand(1, bands, 32, 32))[-1]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def sparse_scene(folder, side, patches):
    """Four bands, which hold data in a few patches of 512 pixels."""
    from data.maps import faint_objects

    boxes, options = [], {"tiled": True, "sparse_ok": True, "compress": "deflate", "nodata": 0, "bigtiff": "yes"}
    with rasterio.open(folder / "scene.tif", "w", "GTiff", side, side, 4, UTM, PLACE, "uint16", **options) as file:
        for seed, at in enumerate(np.linspace(0, side - 512, patches).astype(int)):
            planes, own = faint_objects((512, 512), seed)
            file.write(planes[1:], window=((at, at + 512), (at, at + 512)))
            boxes += list(own + at)
    write_layer(folder / "scene.gpkg", on_map(shapely.box(*np.transpose(boxes))))
    return boxes


@pytest.mark.long
def test_a_scene_of_50_000_pixels_a_side_takes_little_memory(tmp_path):
    import resource

    (data := tmp_path / "data").mkdir()
    sparse_scene(data, 50_000, 12)
    finish(start("train", "--data", data, "--time", "2m", "--work-dir", tmp_path / "work"), timeout=1800)
    finish(start("predict", tmp_path / "work/last.pth", data / "scene.tif", "--out", tmp_path / "out"), timeout=1800)
    print(peak := resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20, "GB")
    assert peak < 2.5 and (tmp_path / "out/scene.geojson").exists()


@pytest.mark.long
def test_objects_that_show_only_in_band_5_are_found(tmp_path):
    from toolbox.apis.exporting import export

    write_scene(tmp_path / "train", size=(1500, 1200))
    write_scene(tmp_path / "test", size=(1000, 800), seed=1)
    run = toolbox.train(data=tmp_path / "train", time="2m", work_dir=tmp_path / "work")
    export(run.checkpoint, tmp_path / "a.onnx")
    scores = [toolbox.evaluate(model, tmp_path / "test")["AP50"] for model in (run.checkpoint, tmp_path / "a.onnx")]
    print("AP50:", scores)
    assert min(scores) >= 0.9
