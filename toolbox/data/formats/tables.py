"""CSV with a row for each box, as the TensorFlow Object Detection API's scripts, Roboflow and Keras RetinaNet use."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from toolbox.data.annotations import Annotations
from toolbox.data.formats.coco_layouts import image_paths
from toolbox.data.formats.image_labels import ImageLabels, assemble
from toolbox.data.formats.outlines import upright_corners
from toolbox.data.formats.parsing import flag, name_from, number, peek, read_text
from toolbox.data.formats.per_split import FilePerSplit
from toolbox.data.images import is_image
from toolbox.errors import InputError, one_line
from toolbox.registry import FORMATS

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_HEADINGS = {  # in lower case, with only their letters and digits
    "filename": ("filename", "imagename", "imagepath", "filepath", "image", "file", "path", "img", "imageid"),
    "class": ("class", "classname", "labelname", "label", "category", "name", "classid"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("width", "imagewidth", "imgwidth"),
    "height": ("height", "imageheight", "imgheight"),
    "difficult": ("difficult",),
}
_NEEDED = ("filename", "class", *_EDGES)
_WITHOUT_HEADINGS = (
    ("filename", *_EDGES, "class"),  # Keras RetinaNet
    ("filename", "width", "height", "class", *_EDGES),
)
_TITLE_LINES = 20


class _Layout(NamedTuple):
    delimiter: str
    columns: dict[str, int]
    width: int  # cells in a row
    skipped: int  # lines before the first row


@FORMATS.register_module(name="csv")
class Csv(FilePerSplit):
    """A CSV file per split, with the columns filename, class, xmin, ymin, xmax and ymax, and often width and height."""

    name = "csv"
    suffixes = (".csv", ".tsv")
    richness = 5

    @classmethod
    def recognises(cls, file: Path) -> bool:
        start = peek(file)
        # With a column missing, reading says which are needed.
        return _layout(start) is not None or re.match(r"(?i)(?!.*score).*x_?min.*y_?min", start) is not None

    def read(self, split: str) -> Annotations:
        file: Path = self.splits[split]
        images: dict[str, ImageLabels] = {}
        for place, row in _rows(file):
            name = name_from(row["filename"], f"{place}, filename")
            size = tuple(number(row.get(side) or 0, f"{place}, {side}") for side in ("width", "height"))
            labels = images.get(name) or images.setdefault(name, ImageLabels(name, (size[0], size[1])))
            if size != labels.size:
                labels.size = 0, 0
                labels.changes["row(s) give their image another size than its first row, so neither counts"] += 1
            if any(row[key] for key in ("class", *_EDGES)):  # else it is an image without objects
                edges = [number(row[key], f"{place}, {key}") for key in _EDGES]
                difficult = flag(row.get("difficult"), f"{place}, difficult")
                labels.add(name_from(row["class"], f"{place}, class"), upright_corners(edges), difficult)
        _scale_fractions(list(images.values()), file)
        return assemble(self, split, image_paths(file, list(images)), list(images.values()), source=file)


def _layout(text: str) -> _Layout | None:
    for index, line in enumerate(re.split(r"\r\n?|\n", text[:4096])[:_TITLE_LINES]):
        for delimiter in ",;\t|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if columns := _headings(cells):
                return _Layout(delimiter, columns, len(cells), index + 1)
            for keys in _WITHOUT_HEADINGS:
                row = dict(zip(keys, cells, strict=False))
                boxed = len(cells) == len(keys) and all(re.fullmatch(r"[-\d.,\s]*", row[edge]) for edge in _EDGES)
                if boxed and is_image(cells[0]):
                    return _Layout(delimiter, {key: at for at, key in enumerate(keys)}, len(keys), index)
    return None


def _headings(cells: list[str]) -> dict[str, int]:
    words = [re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in cells]
    found = {key: [words.index(name) for name in names if name in words] for key, names in _HEADINGS.items()}
    # Two of a quadrilateral's corners are not a box, and a file of predictions is not labels.
    if not all(found[key] for key in _NEEDED) or {"x3", "score"} & set(words):
        return {}
    return {key: columns[0] for key, columns in found.items() if columns}


def _rows(file: Path) -> Iterator[tuple[str, dict[str, str]]]:
    text = read_text(file)
    if (layout := _layout(text)) is None:
        raise InputError(f"{file}: the first row must name the columns {', '.join(_NEEDED)}.")
    lines = io.StringIO(text, newline=None)
    for _ in range(layout.skipped):
        lines.readline()
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.delimiter != "\t")
    decimal_commas = layout.delimiter == ";" and not re.search(r";\s*-?\d*\.(\d\d?|\d{4,})\s*(;|$)", text, re.MULTILINE)
    last = max(layout.columns.values())
    try:
        for cells in reader:
            place, cells = f"{file}, line {reader.line_num + layout.skipped}", [cell.strip() for cell in cells]
            # Files that were joined repeat their headings.
            if not any(cells) or (cells[0].startswith("#") and not is_image(cells[0])):
                continue
            if len(cells) > last and not is_image(cells[layout.columns["filename"]]) and _headings(cells):
                if _headings(cells) == layout.columns:
                    continue
                raise InputError(f"{place}: a second row of headings, in another order. Give each table its own file.")
            if len(cells) <= last or any(cells[layout.width :]):
                raise InputError(
                    f"{place}: has {len(cells)} cell(s), but the table has {layout.width}."
                    f" Complete or remove the row, and put text that holds {layout.delimiter!r} in quotes."
                )
            row = {key: cells[at] for key, at in layout.columns.items()}
            yield place, _with_decimal_points(row, place) if decimal_commas else row
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num + layout.skipped}: {one_line(error)}.") from None


def _with_decimal_points(row: dict[str, str], place: str) -> dict[str, str]:
    """Where semicolons divide the cells, a comma is the decimal mark and a point may stand between thousands."""
    for key in filter(row.get, ("width", "height", *_EDGES)):
        if re.fullmatch(r"-?[1-9]\d?\.\d{3}", cell := row[key]):
            either = f"{cell.replace('.', '')} or {cell.replace('.', ',')}"
            raise InputError(f"{place}, {key}: {cell!r} could be {either}. Write it as one of these.")
        row[key] = cell if "." in cell else cell.replace(",", ".")
    return row


def _scale_fractions(images: list[ImageLabels], file: Path) -> None:
    """No table in pixels lies wholly within the first pixel."""
    values = [value for image in images for corners in image.corners for value in corners]
    if not values or max(values) > 1.5 or all(value.is_integer() for value in values):
        return
    for image in images:
        if image.corners and min(image.size) <= 0:
            raise InputError(f"{file}: the boxes are fractions, but {image.image_name} has no width and height.")
        image.corners = [[value * image.size[at % 2] for at, value in enumerate(row)] for row in image.corners]
        image.changes["box(es) are fractions of their image's size, and were scaled to pixels"] += len(image.corners)
