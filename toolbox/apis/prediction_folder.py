"""What `tbx predict` leaves in `--out`: a picture or video for each input, predictions.jsonl, and what is asked for."""

import csv
import json
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

from toolbox import storage
from toolbox.data.formats.layers import require_pyogrio
from toolbox.data.io.rasters import is_raster
from toolbox.data.writers.conversion import file_name
from toolbox.errors import InputError
from toolbox.inference.sources import is_video
from toolbox.visualization import save_picture
from toolbox.visualization.film import Film

logger = logging.getLogger(__name__)

LINES, TABLE = "predictions.jsonl", "predictions.csv"


class _NoMapError(Exception):
    pass


class PredictionFolder:
    def __init__(
        self, out: str, files: Sequence[str], table: bool = False, crops: bool = False, geopackage: bool = False
    ) -> None:
        self._names, self._table, self._crops = _picture_names(files, out), table, crops
        if geopackage:
            require_pyogrio("--gpkg")
        suffix = ".gpkg" if geopackage else ".geojson"
        self._maps = {file: os.path.splitext(self._names[file])[0] + suffix for file in files if is_raster(file)}
        names = [LINES, *[TABLE] * table, *self._names.values(), *self._maps.values()]
        self._outputs = storage.Outputs(out, names, "predict", "--out")
        self._stems = Counter(os.path.splitext(name)[0].lower() for name in self._names.values())
        self._crop_folders: dict[str, storage.Outputs] = {}
        self._earlier_crops: dict[str, list[Path]] = defaultdict(list)
        for crop in Path(self._outputs.folder).glob("crops/*/*.png") if crops and not storage.is_url(out) else ():
            self._earlier_crops[crop.stem.rpartition("_")[0]].append(crop)

    def saving(self, results: Iterator[Any]) -> Generator[Any, None, None]:
        """Passes the results on. An earlier file stays until its successor is whole, and if there are no results."""
        if (first := next(results, None)) is None:
            return
        with ExitStack() as stack:

            def opened(name: str) -> IO[str]:
                path = stack.enter_context(self._outputs.new(name))
                return stack.enter_context(path.open("w", encoding="utf-8", errors="replace", newline=""))

            lines, table = opened(LINES), _Table(opened(TABLE)) if self._table else None
            for file, own in groupby(chain([first], results), lambda result: result.origin.name):
                for result in self._drawing(file, own):
                    print(json.dumps(result.to_dict()), file=lines)
                    if table:
                        table.add(result.to_rows())
                    yield result
            if table:
                table.start(["label", "score"])

    def _save_parts(self, file: str, result: Any) -> None:
        stem = os.path.splitext(self._names[file])[0]
        if result.frame is not None:
            stem = f"{self._names[file]}_{result.frame}"
        elif self._stems[stem.lower()] > 1:
            stem = self._names[file]
        for crop in self._earlier_crops.pop(stem, ()):  # they would pass for this run's
            if self._crops_in(crop.parent.name).is_own(crop.name):
                crop.unlink()
        for number, (label, picture) in enumerate(result.crops() if self._crops else (), 1):
            with (folder := self._crops_in(file_name(label))).new(name := f"{stem}_{number}.png") as path:
                save_picture(path, picture)
            folder.forget(name)  # a long video has millions
        if (place := result.origin.georeference) and file in self._maps:
            if place.resolution is None and self._maps[file].endswith(".geojson"):
                logger.warning("%s: it has no CRS, so there is no GeoJSON. --gpkg keeps its own coordinates.", file)
                return
            with suppress(_NoMapError), self._outputs.new(self._maps[file]) as path:
                if not result.write_map(path):
                    raise _NoMapError
                logger.info("The map layer is %s/%s", self._outputs.folder, self._maps[file])

    def _crops_in(self, name: str) -> storage.Outputs:
        if name not in self._crop_folders:
            self._crop_folders[name] = storage.Outputs(f"{self._outputs.folder}/crops/{name}", [], "predict", "--out")
        return self._crop_folders[name]

    def _drawing(self, file: str, results: Iterable[Any]) -> Iterator[Any]:
        first = next(rest := iter(results))
        if not is_video(file):
            self._save_parts(file, first)
        with self._outputs.new(self._names[file]) as path:
            if not is_video(file):
                picture = first.draw()
                first.origin.forget()  # saving copies the picture, and a huge one leaves no room for the image too
                save_picture(path, picture)
                del picture
                yield first
                return
            with closing(Film(path, first.origin.rate)) as film:
                for result in chain([first], rest):
                    self._save_parts(file, result)
                    film.add(result.draw())
                    yield result


class _Table:
    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._writer: csv.DictWriter[str] | None = None

    def start(self, columns: Iterable[str]) -> "csv.DictWriter[str]":
        if self._writer is None:
            names = list(dict.fromkeys(["image", "frame", *columns]))
            self._writer = csv.DictWriter(self._file, names, extrasaction="ignore")
            self._writer.writeheader()
        return self._writer

    def add(self, rows: Sequence[dict[str, Any]]) -> None:
        for row in rows:
            self.start(row).writerow({key: _no_formula(value) for key, value in row.items()})


def _no_formula(value: Any) -> Any:
    """A spreadsheet would run text that starts so."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def _picture_names(files: Sequence[str], out: str) -> dict[str, str]:
    """A file name for each input's picture or video, none the same, and none that is an input."""
    inputs = {os.path.realpath(file) for file in files}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for file in files:
        stem, own = os.path.splitext(storage.file_name(file))
        suffix = ".mp4" if is_video(file) else own if own.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
        name, copies = stem + suffix, 1
        while name.lower() in taken:
            name = f"{stem}_{(copies := copies + 1)}{suffix}"
        if os.path.realpath(Path(out, name)) in inputs or f"{out.rstrip('/')}/{name}" == file:
            raise InputError(f"--out {out}: a picture would replace the input {name}. Choose another folder.")
        taken.add(name.lower())
        names[file] = name
    return names
