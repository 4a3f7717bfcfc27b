"""Georeferenced rasters, labelled by the polygons of a map layer."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from toolbox import storage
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
from toolbox.data.io.scenes import check_same_bands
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

    def __init__(self, path: Path, splits: dict[str, tuple[list[Path], list[Path]]], rasters: list[Path]) -> None:
        """Each split has files of layers, and some of the `rasters`."""
        super().__init__(path, splits)
        self._all_rasters = rasters
        self._kinds: dict[Path, tuple[int, bool]] = {}
        self._layers: dict[Path, list[Layer]] = {}

    @classmethod
    def detect(cls, path: Path) -> Self | None:
        if path.is_file() and not (is_raster(path) or is_layer_file(path)):
            return None
        home = path if path.is_dir() else path.parent
        if home.name.lower() in (*LABEL_FOLDERS, *IMAGE_FOLDERS) and subfolder(home.parent, *IMAGE_FOLDERS):
            home = home if path.is_dir() else home.parent
        found = list(files_at(home))
        layers = (
            [path] if path.is_file() and not is_raster(path) else [f for each in found for f in _layer_files(*each)]
        )
        if not layers:
            return None
        every = [folder / name for folder, names in found for name in names if is_raster(name)]
        if not (rasters := [path] if is_raster(path) else every):
            raise InputError(
                f"{layers[0]}: no GeoTIFF, VRT or JPEG 2000 file lies beside it. Put its rasters in {home}."
            )

        def split(file: Path) -> str:
            words = (split_words(part) for part in reversed(file.relative_to(home).parts))
            return next((min(each) for each in words if len(each) == 1), "")

        # A word in a name, as in test_site.tif, is no split unless every file has one, and they differ.
        named = ({split(file) for file in files} for files in (layers, rasters))
        by_layers, by_rasters = (each if len(each) > 1 and "" not in each else set() for each in named)
        splits = {
            name: (
                [file for file in layers if not by_layers or split(file) == name],
                [file for file in rasters if not by_rasters or split(file) == name],
            )
            for name in sorted(by_rasters or by_layers or ["all"])
        }
        return cls(path, splits, every)

    def read(self, split: str) -> Annotations:
        files, paths = self.splits[split]
        if not (layers := [layer for file in files for layer in self._read(file)]):
            raise InputError(f"{files[0]}: it holds no polygons. Draw one around each object, or buffer the points.")
        rasters = {path: self._places[path] for path in paths if path in self._places}
        if not rasters:
            raise InputError(
                f"{paths[0]}: it is not georeferenced, so a map has no place on it. Give it a geotransform."
            )
        placed: dict[Path, list[Placed]] = defaultdict(list)
        for layer in layers:
            found = self._on(layer, rasters)
            if not found and len(layer.shapes) and not is_raster(self.path) and not self._on(layer, self._places):
                raise _missing(layer, {path: self._places[path] for path in self._namesakes(layer) or rasters})
            _report(layer, {path: rasters[path] for path in found}, found)
            for path, own in found.items():
                placed[path].append((layer, *own))
        if not placed:
            raise _missing(layers[0], rasters)
        check_same_bands({self._kinds[path]: str(path) for path in placed})
        elsewhere = self._labelled_elsewhere(split, rasters)
        for path in placed.keys() & elsewhere.keys():
            raise InputError(
                f"{path}: both {placed[path][0][0]} and {elsewhere[path]} lie on it, so each split would take the"
                " other's objects for background. Merge them into one layer, of which an area is held out."
            )
        unlabelled = [path.name for path in rasters if path not in placed and path not in elsewhere]
        if unlabelled and self.path.is_dir():
            logger.warning(
                "%s: no label lies on %d raster(s), which are left out: %s. An empty layer of its name keeps one.",
                *(self.path, len(unlabelled), first_few(unlabelled, 3)),
            )
        by_name = any(len(each) > 1 for each in placed.values())
        used = dict.fromkeys(layer for each in placed.values() for layer, _, _ in each)
        classes = {layer: self._classes(layer, by_name) for layer in used}
        images = [_labels(path, rasters[path].size, placed[path], classes) for path in sorted(placed)]
        return assemble(self, split, list(map(str, sorted(placed))), images)

    def _read(self, file: Path) -> list[Layer]:
        return self._layers.get(file) or self._layers.setdefault(file, read_layers(file))

    @cached_property
    def _places(self) -> dict[Path, Georeference]:
        """Of the georeferenced rasters. A mosaic stands for the files that it is made of."""
        places, parts = {}, set[str]()
        for path in [self.path] if is_raster(self.path) else self._all_rasters:
            with blaming(path):
                raster = Raster(path)
                self._kinds[path] = raster.kind
            parts.update(map(os.path.abspath, raster.files[1:]))
            if raster.georeference:
                places[path] = raster.georeference
        return {path: place for path, place in places.items() if str(path) not in parts}

    def _namesakes(self, layer: Layer) -> list[Path]:
        """The nearest rasters of its name. It labels those alone, since scenes of one place may differ in date."""
        stem = layer.file.stem
        nearness = {
            path: len(os.path.commonpath([path, layer.file])) for path in self._all_rasters if path.stem == stem
        }
        return [path for path in nearness if nearness[path] == max(nearness.values())]

    def _on(self, layer: Layer, rasters: Mapping[Path, Georeference]) -> dict[Path, tuple[np.ndarray, np.ndarray]]:
        """What `Layer.on` gives for each raster that it labels. Slivers of a neighbour's objects do not count."""
        namesakes, found = self._namesakes(layer), {}
        for path in [path for path in namesakes if path in rasters] if namesakes else rasters:
            rows, shapes = layer.on(rasters[path])
            frame = shapely.box(0, 0, *rasters[path].size)
            shown = shapely.area(shapely.intersection(shapes, frame))
            if (shown >= LEARNT_FROM * np.minimum(shapely.area(shapes), frame.area)).any() or (
                namesakes and not len(layer.shapes)
            ):
                found[path] = rows, shapes
        return found

    def _labelled_elsewhere(self, split: str, rasters: Mapping[Path, Georeference]) -> dict[Path, Layer]:
        """Where only the layers name splits: the rasters that those of another split lie on."""
        files, paths = self.splits[split]
        others = (
            file for theirs, same in self.splits.values() if same == paths for file in theirs if file not in files
        )
        return {path: layer for file in others for layer in self._read(file) for path in self._on(layer, rasters)}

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
        if column is None and len(words) == 1 and all(texts[words[0]]):
            least = 1 if words[0].casefold() in ("type", "name") else 2  # one value may as well be a date or an author
            if least <= len(set(texts[words[0]])) <= few:
                column = words[0]
                logger.info("%s: the classes are those in its column %r.", layer, column)
        if column is None:
            name = layer.name if by_name else ONLY_CLASS
            if likely := [key for key in by_word.values() if all(texts[key]) and 1 < len(set(texts[key])) <= few]:
                logger.warning(
                    "%s: no column is evidently the class, so all are %r. For one of %s, add @geo:COLUMN to --data.",
                    *(layer, name, first_few(likely)),
                )
            elif by_name:
                logger.info("%s: it has no column for the class and shares a raster, so its class is %r.", layer, name)
            return [name] * len(layer.shapes)
        if not all(texts[column]):
            lacking = [str(number) for number, text in zip(layer.numbers, texts[column], strict=True) if not text]
            raise InputError(
                f"{layer}: {column!r} is empty for feature {first_few(lacking)}. Fill it in, or delete them."
            )
        return [name_from(text, f"{layer}, {column}") for text in texts[column]]


def _layer_files(folder: Path, names: list[str]) -> list[Path]:
    """Not those that `tbx predict` wrote, unless someone has corrected them since."""
    named = [folder / name for name in names if name.lower().endswith((".geojson", ".gpkg", ".shp", ".json"))]
    # Thousands of JSON files in another format, one for each image, are not worth opening.
    if not any(map(is_layer_file, named[:20])):
        return []
    predicted = storage.Outputs(folder, [], "predict", "--out")
    return [file for file in named if is_layer_file(file) and not predicted.is_own(file.name)]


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
    if not found:
        return
    if "score" in layer.columns:
        logger.warning("%s: it has scores, as a model's detections do, and is read as labels all the same.", layer)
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
