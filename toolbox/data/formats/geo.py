"""Georeferenced rasters, labelled by the polygons of a map layer."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from toolbox.data.annotations import Annotations
from toolbox.data.formats.base import Format, files_at
from toolbox.data.formats.image_labels import ImageLabels, assemble
from toolbox.data.formats.layers import Layer, is_layer_file, read_layers
from toolbox.data.formats.layouts import IMAGE_FOLDERS, LABEL_FOLDERS, split_words
from toolbox.data.formats.parsing import name_from
from toolbox.data.io.folders import subfolder
from toolbox.data.io.georeference import Georeference, extent_of
from toolbox.data.io.image_files import blaming
from toolbox.data.io.rasters import Raster, is_raster
from toolbox.errors import InputError, did_you_mean, first_few
from toolbox.registry import FORMATS

logger = logging.getLogger(__name__)

CLASS_COLUMNS = ("class", "classname", "label", "labelname", "category", "categoryname", "species", "kind", "classid")
ONLY_CLASS = "object"
LEARNT_FROM = 0.4  # the share of an object that must lie on its raster, or it is difficult
_MOST_CLASSES = 50  # in a column that is taken for them by its values alone

Placed = tuple[Layer, np.ndarray, np.ndarray]
"""A layer, and what its `on` gives."""


@FORMATS.register_module(name="geo")
class Geo(Format):
    """GeoJSON, GeoPackage or shapefile polygons in any CRS, on the georeferenced rasters beside them."""

    name, richness = "geo", 16
    choice: str | None = None  # the column with the classes

    def __init__(self, path: Path, splits: dict[str, tuple[list[Path], list[Path]]]) -> None:
        super().__init__(path, splits)
        self._layers: dict[Path, list[Layer]] = {}

    @classmethod
    def detect(cls, path: Path) -> Self | None:
        """Each split has files of layers, and rasters. Where only the layers name splits, they share the rasters."""
        if path.is_file() and not (is_raster(path) or is_layer_file(path)):
            return None
        home = path if path.is_dir() else path.parent
        if home.name.lower() in (*LABEL_FOLDERS, *IMAGE_FOLDERS) and subfolder(home.parent, *IMAGE_FOLDERS):
            home = home if path.is_dir() else home.parent
        found = [(folder, names) for folder, names in files_at(home)]
        # Thousands of JSON files in another format, one for each image, are not worth opening.
        layers = [
            folder / name
            for folder, names in found
            for named in [[name for name in names if name.lower().endswith((".geojson", ".gpkg", ".shp", ".json"))]]
            if any(is_layer_file(folder / name) for name in named[:20])
            for name in named
            if is_layer_file(folder / name)
        ]
        layers = [path] if path.is_file() and not is_raster(path) else layers
        if not layers:
            return None
        rasters = [path] if is_raster(path) else [f / name for f, names in found for name in names if is_raster(name)]
        if not rasters:
            raise InputError(
                f"{layers[0]}: no GeoTIFF, VRT or JPEG 2000 file lies beside it. Put its rasters in {home}."
            )

        def split(file: Path) -> str:
            words = (split_words(part) for part in reversed(file.relative_to(home).parts))
            return next((min(each) for each in words if len(each) == 1), "")

        # A word in a name, as in test_site.tif, is no split unless there is also one to train on and another.
        by_layers, by_rasters = ({split(file) for file in files} for files in (layers, rasters))
        by_layers, by_rasters = (
            each if len(each) > 1 and "" not in each else set() for each in (by_layers, by_rasters)
        )
        splits = {
            name: (
                [file for file in layers if not by_layers or split(file) == name],
                [file for file in rasters if not by_rasters or split(file) == name],
            )
            for name in sorted(by_rasters or by_layers or ["all"])
        }
        return cls(path, splits)

    def read(self, split: str) -> Annotations:
        files, paths = self.splits[split]
        layers = [layer for file in files for layer in self._read(file)]
        # What `tbx predict` left among the labels is none of them.
        layers = [layer for layer in layers if not {"score", "bearing"} <= layer.columns.keys()] or layers
        if not layers:
            raise InputError(f"{files[0]}: it holds no polygons. Draw one around each object, or buffer the points.")
        rasters = self._rasters(paths)
        stems = {path.stem for path in rasters}
        placed: dict[Path, list[Placed]] = defaultdict(list)
        for layer in layers:
            # A layer with a raster's name is that one's alone, since scenes of one place may differ in date.
            own = [path for path in rasters if path.stem == layer.file.stem or layer.file.stem not in stems]
            found = {path: layer.on(rasters[path]) for path in own}
            if len(layer.shapes) and not any(len(rows) for rows, _ in found.values()):
                if is_raster(self.path) and len(layers) > 1:
                    continue
                raise _missing(layer, {path: rasters[path] for path in own})
            _report(layer, {path: rasters[path] for path in own if len(found[path][0])}, found)
            for path in own:
                if len(found[path][0]) or layer.file.stem in stems:
                    placed[path].append((layer, *found[path]))
        if not placed:
            raise _missing(layers[0], rasters)
        if unlabelled := [path.name for path in rasters if path not in placed]:
            logger.warning(
                "%s: no label lies on %d raster(s), which are left out: %s. An empty layer of its name keeps one.",
                *(self.path, len(unlabelled), first_few(unlabelled, 3)),
            )
        by_name = any(len(each) > 1 for each in placed.values())
        classes = {
            layer: self._classes(layer, by_name) for layer in dict.fromkeys(p[0] for e in placed.values() for p in e)
        }
        images = [_labels(path, rasters[path].size, placed[path], classes) for path in sorted(placed)]
        return assemble(self, split, list(map(str, sorted(placed))), images)

    def _read(self, file: Path) -> list[Layer]:
        return self._layers.get(file) or self._layers.setdefault(file, read_layers(file))

    def _rasters(self, paths: Sequence[Path]) -> dict[Path, Georeference]:
        rasters = {}
        for path in paths:
            with blaming(path):
                rasters[path] = Raster(path)
        # A mosaic stands for the files that it is made of.
        parts = {os.path.abspath(file) for each in rasters.values() for file in each.files[1:]}
        placed = {
            path: each.georeference for path, each in rasters.items() if each.georeference and str(path) not in parts
        }
        if not placed:
            raise InputError(
                f"{paths[0]}: it is not georeferenced, so a map's polygons have no place on it. Give it a geotransform."
            )
        return placed

    def _classes(self, layer: Layer, by_name: bool) -> list[str]:
        """Of each shape. Without a column for them, it is the layer's name if a raster has several layers."""
        texts = {name: list(map(_text, values.tolist())) for name, values in layer.columns.items()}
        by_word = {re.sub(r"[\W_]", "", name).casefold(): name for name in texts if any(texts[name])}
        if self.choice:
            column = self.choice if self.choice in texts else by_word.get(re.sub(r"[\W_]", "", self.choice).casefold())
            if column is None and len(layer.shapes):
                hint = did_you_mean(self.choice, texts) or f" It has {first_few(texts, 12) or 'none'}."
                raise InputError(f"{layer}: there is no column {self.choice!r}.{hint}")
        else:
            column = next((by_word[word] for word in CLASS_COLUMNS if word in by_word), None)
        words = [name for name in by_word.values() if layer.columns[name].dtype == object]
        few = min(max(len(layer.shapes) // 2, 1), _MOST_CLASSES)
        if column is None and len(words) == 1 and all(texts[words[0]]) and len(set(texts[words[0]])) <= few:
            column = words[0]
            logger.info("%s: the classes are those in its column %r.", layer, column)
        if column is None:
            name = layer.name if by_name else ONLY_CLASS
            if likely := [key for key in by_word.values() if all(texts[key]) and 1 < len(set(texts[key])) <= few]:
                logger.warning(
                    "%s: no column is evidently the class, so all are %r. For one of %s, add @geo:COLUMN to --data.",
                    *(layer, name, first_few(likely)),
                )
            return [name] * len(layer.shapes)
        if not all(texts[column]):
            lacking = [str(number) for number, text in zip(layer.numbers, texts[column], strict=True) if not text]
            raise InputError(
                f"{layer}: {column!r} is empty for feature {first_few(lacking)}. Fill it in, or delete them."
            )
        return [name_from(text, f"{layer}, {column}") for text in texts[column]]


def _text(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()


def _missing(layer: Layer, rasters: dict[Path, Georeference]) -> InputError:
    covered = (f"{path.name} covers {extent_of(each.outline(), each.crs)}" for path, each in rasters.items())
    return InputError(
        f"{layer}: none of its {len(layer.shapes)} polygons lies on a raster. They cover {layer.extent}, and"
        f" {first_few(covered, 3)}. Check that both have the right CRS, and that they belong together."
    )


def _report(layer: Layer, rasters: dict[Path, Georeference], found: dict[Path, tuple[np.ndarray, np.ndarray]]) -> None:
    for path in [path for path, each in rasters.items() if not (each.crs and layer.crs)][:1]:
        lacking = path if layer.crs else layer
        logger.warning("%s: it states no CRS that fits its numbers, and is taken to have the other's.", lacking)
    if outside := len(layer.shapes) - len({row for rows, _ in found.values() for row in rows.tolist()}):
        logger.warning(
            "%s: %d of its %d polygons lie on no raster, and are left out.", layer, outside, len(layer.shapes)
        )


def _labels(path: Path, size: tuple[int, int], placed: list[Placed], classes: dict[Layer, list[str]]) -> ImageLabels:
    labels, earlier = ImageLabels(path.name, size), dict[tuple[int, ...], Layer]()
    for layer, rows, shapes in placed:
        visible = shapely.intersection(shapes, shapely.box(0, 0, *size))
        boxes = list(map(tuple, shapely.bounds(visible).round().astype(int).tolist()))
        if 2 * len(twins := [earlier[box] for box in boxes if box in earlier]) > len(boxes):
            raise InputError(
                f"{layer}: it labels the same objects of {path.name} as {twins[0]}. Give --data one of them."
            )
        earlier |= dict.fromkeys(boxes, layer)
        for row, whole, shown in zip(rows.tolist(), shapes, visible, strict=True):
            pieces = shapely.get_parts(shapely.get_parts(whole if shown.area > whole.area * (1 - 1e-9) else shown))
            rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(pieces[shapely.area(pieces) > 0])]
            labels.add_rings(classes[layer][row], rings, shown.area < LEARNT_FROM * whole.area)
    return labels
