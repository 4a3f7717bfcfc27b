"""Generated scenes and map layers. Places come from pyproj and affine, and not from the toolbox."""

import json

import numpy as np
import rasterio
import shapely
from affine import Affine
from pyproj import Transformer

UTM, PLACE = "EPSG:32633", Affine(0.5, 0, 500_000, 0, -0.5, 5_800_000)


def write_raster(path, planes, transform=PLACE, crs=UTM, driver="GTiff", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = planes.shape
    with rasterio.open(path, "w", driver, width, height, count, crs, transform, planes.dtype, **options) as file:
        file.write(planes)
    return path


def on_map(shapes, transform=PLACE, crs=UTM, target=None):
    to_target = Transformer.from_crs(crs, target or crs, always_xy=True).transform
    return shapely.transform(shapes, lambda points: np.column_stack(to_target(*(transform * points.T))))


def write_layer(path, shapes, crs=UTM, layer=None, **columns):
    from pyogrio import raw

    path.parent.mkdir(parents=True, exist_ok=True)
    values = [np.array(each, None if isinstance(each[0], int | float) else object) for each in columns.values()]
    raw.write(str(path), shapely.to_wkb(shapes), values, list(columns), crs=crs, geometry_type="Unknown", layer=layer)
    return path


def read_features(path):
    features = json.loads(path.read_text())["features"]
    return [shapely.geometry.shape(each["geometry"]) for each in features], [each["properties"] for each in features]


def faint_objects(size, seed, cell=48):
    """Five bands of 16 bits with rolling ground, and boxes that show only in the last, by 40 counts."""
    import cv2

    rng, (width, height) = np.random.default_rng(seed), size
    ground = [
        cv2.resize(rng.normal(0, 1, (height // 128 + 2, width // 128 + 2)), size, interpolation=2) for _ in range(5)
    ]
    planes = np.stack(ground) * np.array([900, 900, 900, 900, 60])[:, None, None] + rng.normal(0, 8, (5, height, width))
    boxes = []
    for left, top in np.mgrid[: width - cell : cell, : height - cell : cell].reshape(2, -1).T:
        if rng.random() < 0.3:
            sides = rng.integers(16, 30, 2)
            x, y = np.add((left, top), rng.integers(2, cell - sides - 2))
            planes[4, y : y + sides[1], x : x + sides[0]] += 40
            boxes.append((x, y, x + sides[0], y + sides[1]))
    return (planes + 20_000).round().astype(np.uint16), np.array(boxes, float)


def write_scene(folder, name="scene", size=(320, 256), seed=0, transform=PLACE, **options):
    planes, boxes = faint_objects(size, seed)
    write_raster(folder / f"{name}.tif", planes, transform, **options)
    write_layer(folder / f"{name}.gpkg", on_map(shapely.box(*boxes.T), transform), label=["mound"] * len(boxes))
    return planes, boxes
