import json

import numpy as np
import pytest
import shapely
import torch
from affine import Affine
from data.maps import PLACE, UTM, on_map, write_layer, write_raster
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Geod

from toolbox.data.formats import open_dataset
from toolbox.data.io.rasters import Raster
from toolbox.data.splits.boxes import read_split
from toolbox.errors import InputError
from toolbox.evaluation.maps import geojson, read_map
from toolbox.structures import ROTATED, Detections

BLANK = np.ones((1, 100, 200), np.uint8)
BOXES = shapely.box([10, 50, 90, 130], 20, [30, 70, 110, 150], 60)
GRIDS = {
    "projected": (PLACE, UTM),
    "geographic": (Affine(1e-5, 0, 15, 0, -1e-5, 52), "EPSG:4326"),
    "rotated": (PLACE * Affine.rotation(33), UTM),
    "mercator": (Affine(0.8, 0, 1_669_000, 0, -0.8, 6_800_000), "EPSG:3857"),
}


@pytest.mark.parametrize("grid", GRIDS)
@settings(max_examples=6)
@given(
    crs=st.sampled_from([None, "EPSG:4326", "EPSG:3035"]),
    suffix=st.sampled_from([".geojson", ".gpkg", ".shp"]),
    box=st.tuples(st.floats(40, 160), st.floats(40, 60), st.floats(25, 50), st.floats(5, 20), st.floats(-1.5, 1.5)),
)
def test_labels_come_to_pixels_and_go_back_to_the_map(tmp_path_factory, grid, crs, suffix, box):
    folder, (transform, own) = tmp_path_factory.mktemp("map"), GRIDS[grid]
    drawn = shapely.Polygon(ROTATED.corners(torch.tensor(box, dtype=torch.float64)).numpy())
    write_raster(folder / "a.tif", BLANK, transform, own)
    write_layer(folder / f"objects{suffix}", [on_map(drawn, transform, own, crs)], crs or own, Class=["ship"])
    labels = read_split(folder)
    assert shapely.hausdorff_distance(shapely.Polygon(labels.corners[0]), drawn) < 0.01

    found = Detections(ROTATED.from_corners(torch.tensor(labels.corners)), torch.ones(1), torch.zeros(1).long())
    collection = geojson(found, labels.classes, Raster(folder / "a.tif").georeference, "a")
    (feature,), expected = collection["features"], on_map(drawn, transform, own, "EPSG:4326")
    written = shapely.geometry.shape(feature["geometry"])
    assert shapely.hausdorff_distance(written, expected) < 0.01 * 4e-6 and written.exterior.is_ccw
    if grid != "geographic":  # whose pixels are not square, so that a rectangle in them is none on the ground
        x, y = shapely.get_coordinates(expected).T
        bearings, _, sides = Geod(ellps="WGS84").inv(x[:2], y[:2], x[1:3], y[1:3])
        told = feature["properties"]
        assert [told["length"], told["width"]] == pytest.approx(sides, rel=0.01)
        assert abs((told["bearing"] - bearings[0] + 90) % 180 - 90) < 1

    (file := folder.with_suffix(".geojson")).write_text(json.dumps(collection))
    (back,) = read_map(file, labels)
    assert shapely.hausdorff_distance(shapely.Polygon(back.box_type.corners(back.boxes)[0].numpy()), drawn) < 0.3


@pytest.mark.parametrize(
    ("columns", "choice", "classes"),
    [
        ({"id": [1, 2, 3, 4], "LABEL": list("abab"), "note": list("xxyy")}, "", ("a", "b")),
        ({"id": [1, 2, 3, 4], "Baumart": list("abab")}, "", ("a", "b")),
        ({"name": list("abcd")}, "", ("object",)),
        ({"class": [1.0, 2.0, 1.0, 1.0]}, "", ("1", "2")),
        ({"label": list("abab"), "note": list("xxyy")}, "@geo:Note", ("x", "y")),
    ],
)
def test_the_class_is_in_a_named_or_evident_column(tmp_path, columns, choice, classes):
    write_raster(tmp_path / "a.tif", BLANK)
    write_layer(tmp_path / "b.gpkg", on_map(BOXES), **columns)
    assert read_split(f"{tmp_path}{choice}").classes == classes


def test_a_column_that_may_be_the_class_is_named_and_not_guessed(tmp_path, caplog):
    write_raster(tmp_path / "a.tif", BLANK)
    write_layer(tmp_path / "b.gpkg", on_map(BOXES), roof=list("abab"), use=list("xxyy"))
    assert read_split(tmp_path).classes == ("object",) and "roof, use, add @geo:COLUMN" in caplog.text
    with pytest.raises(InputError, match="no column 'rooof'. Did you mean 'roof'"):
        read_split(f"{tmp_path}@geo:rooof")


def test_one_layer_labels_many_rasters_and_layers_may_be_classes(tmp_path, caplog):
    for name, shift in (("west", 0), ("east", 140), ("far", 9000)):
        write_raster(tmp_path / f"images/{name}.tif", BLANK[..., :140], PLACE * Affine.translation(shift, 0))
    write_layer(tmp_path / "labels/all.gpkg", on_map(BOXES), layer="cars")
    write_layer(tmp_path / "labels/all.gpkg", on_map([shapely.box(125, 0, 145, 9)]), layer="boats")
    for path in (tmp_path, tmp_path / "labels/all.gpkg"):
        labels = read_split(path)
        assert (labels.classes, labels.counts.tolist(), "far.tif" in caplog.text) == (("boats", "cars"), [1, 5], True)
        assert np.concatenate(labels.bounds, 1)[0] == pytest.approx([0, 20, 10, 60])
    assert read_split(tmp_path / "images/west.tif").counts.tolist() == [5]


def test_layers_that_are_named_as_splits_are_those(tmp_path):
    for name, shift in (("a", 0), ("b", 500)):
        write_raster(tmp_path / f"{name}.tif", BLANK, place := PLACE * Affine.translation(shift, 0))
        write_layer(tmp_path / ("val.shp" if shift else "train.shp"), on_map(BOXES, place))
    assert read_split(tmp_path, "val").paths.tolist() == [str(tmp_path / "b.tif")]


def test_holes_and_pieces_are_one_mask(tmp_path):
    shape = (BOXES[0] - shapely.box(15, 30, 25, 40)) | BOXES[1]
    write_raster(tmp_path / "a.tif", BLANK)
    write_layer(tmp_path / "a.geojson", on_map([shape]))
    labels = open_dataset(tmp_path, detailed=True).read("all")
    assert labels.fields["mask"].values[0].area == shape.area == 1500


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda home: write_layer(home / "b.gpkg", on_map(BOXES, PLACE * Affine.translation(0, 2000))),
            "x 500005 to 500075, y 5798970 to 5798990 in EPSG:32633, and a.tif covers x 500000 to 500100, y 5799950",
        ),
        (
            lambda home: write_layer(home / "b.gpkg", on_map(BOXES), label=["a", None, "b", ""]),
            "empty for feature 2, 4",
        ),
        (lambda home: write_layer(home / "b.gpkg", on_map(shapely.centroid(BOXES))), "holds no polygons"),
        (lambda home: [write_layer(home / name, on_map(BOXES)) for name in ("b.gpkg", "c.shp")], "the same objects"),
        (
            lambda home: (home / "b.geojson").write_text('{"type": "FeatureCollection", "fea'),
            "b.geojson: it cannot be read",
        ),
        (lambda home: (home / "b.gpkg").write_text("<OGRVRTDataSource/>"), "not what its suffix says"),
    ],
)
def test_faulty_layers_are_refused_with_their_cause(tmp_path, spoil, message):
    write_raster(tmp_path / "a.tif", BLANK)
    spoil(tmp_path)
    with pytest.raises(InputError, match=message):
        read_split(tmp_path)


@pytest.mark.parametrize("value", [float("inf"), float("nan")])
def test_a_coordinate_that_is_no_number_is_refused(tmp_path, value):
    write_raster(tmp_path / "a.tif", BLANK)
    shape = {"type": "Polygon", "coordinates": [[[15, 52], [15.1, value], [15.1, 52.1], [15, 52]]]}
    layer = {"type": "FeatureCollection", "features": [{"type": "Feature", "properties": {}, "geometry": shape}]}
    (tmp_path / "a.geojson").write_text(json.dumps(layer))
    with pytest.raises(InputError, match="feature 1: a coordinate is not a finite number"):
        read_split(tmp_path)


@pytest.mark.parametrize(
    ("name", "objects"),
    [
        ("solaris/geotiff_labels.geojson", 43),
        ("solaris/geotiff_custom_proj_labels.geojson", 19),
        ("spacenet/*WV03-RGB.tif", 3),
        ("spacenet/SN7*clipped.gpkg", 42),
        ("spacenet/SN7*clipped_4326.gpkg", 42),
        ("deepforest/OSBS_029.csv", 61),
        ("deepforest/*truth.csv", 7),
    ],
)
def test_public_sets_have_their_counts(public_data, tbx, name, objects):
    status, out, _ = tbx("data", "check", next((public_data / "geo").glob(name)), "--json")
    assert (status, json.loads(out)["splits"]["all"]["objects"]) == (0, objects)


@pytest.mark.parametrize("name", ["solaris", "spacenet/*WV03.gpkg"])
def test_public_rasters_with_different_bands_are_no_one_dataset(public_data, name):
    with pytest.raises(InputError, match="the images have different bands"):
        read_split(next((public_data / "geo").glob(name)))


def test_a_layer_labels_the_nearest_raster_of_its_name_whichever_is_asked_for(tmp_path):
    for count, name in ((1, "2020/a"), (2, "2021/a"), (3, "2021/b")):
        write_raster(tmp_path / f"{name}.tif", BLANK)
        write_layer(tmp_path / f"{name}.gpkg", on_map(BOXES[:count]))
    assert read_split(tmp_path).counts.tolist() == [1, 2, 3]
    assert read_split(tmp_path / "2021/a.tif").counts.tolist() == [2]


def test_a_sliver_of_a_neighbours_object_labels_no_raster(tmp_path):
    for number in range(3):
        write_raster(tmp_path / f"RGB_{number}.tif", BLANK, place := PLACE * Affine.translation(200 * number, 0))
        if number < 2:
            write_layer(tmp_path / f"houses_{number}.gpkg", on_map([shapely.box(180, 0, 200.01, 20)], place), by=["me"])
    labels = read_split(tmp_path)
    assert (labels.classes, labels.counts.tolist()) == (("object",), [1, 1])


def test_splits_may_be_the_rasters_alone_but_may_not_share_one(tmp_path):
    for name, shift in (("train", 0), ("val", 500)):
        write_raster(tmp_path / f"a/images/{name}/{shift}.tif", BLANK, place := PLACE * Affine.translation(shift, 0))
        write_layer(tmp_path / f"a/labels/houses{shift}.gpkg", on_map(BOXES[bool(shift) :], place))
        write_layer(tmp_path / f"b/{name}.gpkg", on_map(BOXES[bool(shift) :: 2]))
    assert [len(read_split(tmp_path / "a", name).labels) for name in ("train", "val")] == [4, 3]
    write_raster(tmp_path / "b/scene.tif", BLANK)
    with pytest.raises(InputError, match="Merge them into one layer"):
        read_split(tmp_path / "b")


@pytest.mark.parametrize("name", ["a.tif", "a.jp2"])
def test_a_conversion_keeps_every_band(tmp_path, tbx, name):
    planes, options = (
        np.arange(5, dtype=np.uint16)[:, None, None] * BLANK,
        {"driver": "JP2OpenJPEG"} if "jp2" in name else {},
    )
    write_raster(tmp_path / "a" / name, planes, **options)
    write_layer(tmp_path / "a/a.gpkg", on_map(BOXES))
    assert tbx("data", "convert", tmp_path / "a", tmp_path / "b", "--to", "yolo")[0] == 0
    assert Raster(tmp_path / "b/images/a.tif").read((0, 0, 1, 1), range(1, 6)).ravel().tolist() == [0, 1, 2, 3, 4]
