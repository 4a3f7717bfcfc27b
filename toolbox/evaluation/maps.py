"""Detections as a map layer, and back."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from toolbox.data.annotations import Annotations
from toolbox.data.formats.layers import Layer, is_layer_file, read_layers, require_pyogrio
from toolbox.data.formats.parsing import number
from toolbox.data.io.georeference import LONGITUDE_LATITUDE, Georeference, in_metres
from toolbox.data.io.scenes import open_raster
from toolbox.data.spelling import spelt_as
from toolbox.deferred import Tensor, torch
from toolbox.errors import InputError, first_few
from toolbox.structures import HORIZONTAL, ROTATED, Detections, Fields, Mask, Masks
from toolbox.structures.regions import Rings

DECIMALS = 9  # of a degree, which is a tenth of a millimetre
_UPRIGHT = 0.05  # pixels


def geojson(found: Detections, classes: Sequence[str], image: Georeference | None, name: str) -> dict[str, Any]:
    """As RFC 7946 has it."""
    if image is None or image.resolution is None:
        raise InputError(f"{name or 'The image'}: it has no CRS, so its longitude and latitude are not known.")
    shapes, columns = _features(found, classes, image)
    shapes = shapely.transform(shapes, lambda points: image.to_map(points, LONGITUDE_LATITUDE).round(DECIMALS))
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shape),
            "properties": dict(zip(columns, row, strict=True)),
        }
        for shape, *row in zip(shapely.orient_polygons(shapes), *columns.values(), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def write_geopackage(file: Path, found: Detections, classes: Sequence[str], image: Georeference) -> None:
    """In the image's CRS."""
    require_pyogrio(file.name)
    from pyogrio import raw

    shapes, columns = _features(found, classes, image)
    values = [np.array(column, object if name == "label" else float) for name, column in columns.items()]
    many = "mask" in found.fields
    raw.write(
        *(str(file), shapely.to_wkb(shapely.transform(shapes, image.to_map)), values, list(columns)),
        **dict(driver="GPKG", crs=image.crs, geometry_type="Multi" * many + "Polygon", promote_to_multi=many),
    )


def _features(
    found: Detections, classes: Sequence[str], image: Georeference
) -> tuple[np.ndarray, dict[str, list[Any]]]:
    """Each object's mask or else its box in pixels, and the columns of the attribute table."""
    shapes = shapely.polygons(found.box_type.corners(found.boxes.double()).numpy())
    if "mask" in found.fields:
        for index, mask in enumerate(found.fields["mask"].values):
            shapes[index] = shapes[index] if (outline := mask.geometry()).is_empty else outline.simplify(0.5)
    columns: dict[str, list[Any]] = {
        "label": [classes[label] for label in found.labels.tolist()],
        "score": [round(score, 6) for score in found.scores.tolist()],
    }
    if image.resolution:
        places = shapely.transform(shapely.convex_hull(shapes), lambda points: image.to_map(points, LONGITUDE_LATITUDE))
        measures = [_measured(in_metres(shapely.get_coordinates(shape))) for shape in places]
        columns |= {name: [each[at] for each in measures] for at, name in enumerate(("length", "width", "bearing"))}
    return shapes, columns


def _measured(points: np.ndarray) -> tuple[float, float, float]:
    """Of the smallest rectangle around them: its sides, and the longer one's degrees clockwise from north."""
    corners = shapely.get_coordinates(shapely.oriented_envelope(shapely.multipoints(points)))
    short, long = sorted(np.diff(np.resize(corners, (3, 2)), axis=0), key=lambda side: np.hypot(*side))
    bearing = round(float(np.degrees(np.arctan2(*long))), 2) % 180
    return round(float(np.hypot(*long)), 3), round(float(np.hypot(*short)), 3), round(bearing, 2)


def read_map(path: Path, truth: Annotations) -> list[Detections]:
    """For each image of `truth`, from one layer or from a folder with one of each image's name.

    Rectangles are boxes, rotated unless all are upright, and other shapes are masks.
    """
    images = list(map(Path, truth.paths.tolist()))
    named = {
        file.stem: file
        for file in (sorted(path.iterdir(), reverse=True) if path.is_dir() else [path])
        if is_layer_file(file)
    }
    files = [named.get(image.stem) for image in images]
    if lacking := [
        image.name for image, file in zip(images, files, strict=True) if not file and (any(files) or path.is_dir())
    ]:
        raise InputError(
            f"{path}: it has no layer for {first_few(lacking, 3)}. Give the folder with a layer for each scene, or give"
            " one scene's raster as DATA."
        )
    read, placed = {file: _scored_layer(file, truth) for file in {file or path for file in files}}, []
    for image, file in zip(images, files, strict=True):
        if not ((raster := open_raster(image)) and raster.georeference):
            raise InputError(
                f"{image}: it is not georeferenced, so {path} has no place on it. Score predictions.jsonl."
            )
        layer, scores, labels = read[file or path]
        rows, shapes = layer.on(raster.georeference)
        placed.append((shapes, scores[rows], labels[rows]))
    every = np.concatenate([shapes for shapes, _, _ in placed])
    if len(layer.shapes) and not len(every):
        raise InputError(f"{layer}: it covers {layer.extent}, where no image of {truth.source} lies. Is --split right?")
    are_boxes = (shapely.get_num_coordinates(every) == 5).all()
    upright = (shapely.area(shapely.envelope(every)) - shapely.area(every) < _UPRIGHT * shapely.length(every)).all()
    box_type, found = ROTATED if are_boxes and not upright else HORIZONTAL, []
    for (shapes, scores, labels), size in zip(placed, truth.sizes.tolist(), strict=True):
        corners = shapely.get_coordinates(shapes if are_boxes else shapely.envelope(shapes)).reshape(-1, 5, 2)[:, :4]
        fields = Fields({} if are_boxes else {"mask": Masks([_mask(shape, size) for shape in shapes])})
        found.append(Detections(box_type.from_corners(torch.tensor(corners)), scores, labels, fields))
    return found


def _scored_layer(file: Path, truth: Annotations) -> tuple[Layer, Tensor, Tensor]:
    """With each shape's score, and its class among those of `truth`."""
    layers = read_layers(file)
    if len(layers) != 1 or (len(layers[0].shapes) and not {"label", "score"} <= layers[0].columns.keys()):
        raise InputError(
            f"{file}: expected one layer of polygons with a `label` and a `score`, as `tbx predict` writes."
        )
    scores = [number(each, f"{file}, score") for each in layers[0].columns.get("score", np.zeros(0)).tolist()]
    names = list(map(str, layers[0].columns.get("label", ())))
    spelt = dict(zip(distinct := sorted(set(names)), spelt_as(distinct, truth.classes, str(file), False), strict=True))
    if unknown := [name for name in distinct if spelt[name] not in truth.classes]:
        raise InputError(
            f"{file}: the labels have no class {first_few(unknown)}. They have {first_few(truth.classes)}."
        )
    labels = [truth.classes.index(spelt[name]) for name in names]
    return layers[0], torch.tensor(scores, dtype=torch.float64), torch.tensor(labels, dtype=torch.long)


def _mask(shape: shapely.Geometry, size: list[int]) -> Mask:
    rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(shape)))
    return Mask((Rings(tuple(shapely.get_coordinates(ring)[:-1] for ring in rings)),), (size[0], size[1]))
