"""Lists with a line for each image: its path, then a space, tab, comma or semicolon, then its text."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from toolbox.data.formats.parsing import peek, read_text
from toolbox.data.images import IMAGE_SUFFIXES
from toolbox.errors import InputError

LIST_SUFFIXES = (".txt", ".tsv", ".csv", ".lst", ".list")

# The image's suffix ends the path, so both the path and the text may hold separators.
_PATH = rf".+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
_ENTRY = re.compile(rf'(?:"(?P<quoted>{_PATH})"|(?P<path>{_PATH}))(?P<separator> *\t|[,; ])(?P<text>.*)', re.I)
_HEADER = re.compile(r'"?(im|file|path|name)[\w -]*"?[\t,; ]+"?(text|label|word|trans|gt|truth)[\w -]*"?', re.I)
_SAMPLE = 32  # paths that are tried, to find the folder that a list's paths start from


def is_list(path: Path) -> bool:
    return any(_ENTRY.fullmatch(line) for _, line in _lines(peek(path)))


def read_list(path: Path) -> tuple[list[str], list[str]]:
    """The images' paths, and their texts."""
    files, texts = [], []
    first: dict[str, int] = {}
    open_ended = 0
    for position, (number, line) in enumerate(_lines(read_text(path))):
        place, entry = f"{path}, line {number}", _ENTRY.fullmatch(line)
        if entry is None and position == 0 and _HEADER.fullmatch(line):
            continue
        if entry is None and position == 0 and re.search("[\t,;]", line):
            raise InputError(
                f"{place}: {line!r:.80} is not a header of two columns, such as `filename,text`."
                " Keep only the images' paths and their texts, in that order."
            )
        if entry is None or not entry["text"]:
            raise InputError(
                f"{place}: expected an image's path and then its text, such as `images/1.jpg Hello`, but got"
                f' {line!r:.80}. Mend or remove the line. For an image with no text, write `images/1.jpg,""`.'
            )
        open_ended += line.endswith(entry["separator"])
        files.append((entry["quoted"] or entry["path"]).replace("\\", "/"))
        texts.append(checked_text(_unquoted(entry["text"], entry["separator"], place), place))
        if (earlier := texts[first.setdefault(files[-1], len(texts) - 1)]) != texts[-1]:
            raise InputError(f"{place}: {files[-1]} says {texts[-1]!r} here and {earlier!r} above. Keep one line.")
    if len(texts) > 1 and open_ended == len(texts):
        raise InputError(f"{path}: every line ends with a separator, as if for a third column. Remove that column.")
    return _located(files, path), texts


def checked_text(text: str, place: str) -> str:
    """`text` in composed form, so that É is one character however it was typed."""
    if not text.isprintable() and (odd := [c for c in text if unicodedata.category(c) in ("Cc", "Cs")]):
        raise InputError(
            f"{place}: the text {text!r:.80} holds {odd[0]!r}. A label is one line of characters that can be seen,"
            " with no further column after it."
        )
    return unicodedata.normalize("NFC", text)


def _lines(content: str) -> Iterator[tuple[int, str]]:
    # Lists that were joined with `cat` have a byte-order mark at the start of each.
    stripped = (line.removeprefix("\ufeff").strip() for line in re.split(r"\r\n?|\n", content))
    # Spreadsheets write an empty row as its separators, and may name their separator first.
    return ((number, line) for number, line in enumerate(stripped, 1) if line.strip(",;") not in ("", "sep="))


def _unquoted(field: str, separator: str, place: str) -> str:
    """After a comma or semicolon, quotes are CSV's or, with a space between, those of ICDAR's lists."""
    text = field.strip()
    if separator not in ",;" or not text.startswith('"'):
        return text
    quote = '\\"' if field.startswith(" ") else '""'
    if not re.fullmatch(rf'"(?:[^"]|{re.escape(quote)})*"', text):
        raise InputError(f"{place}: the quotes in {text!r:.80} do not pair up. Inside them, write a quote as {quote}.")
    return text[1:-1].replace(quote, '"').strip()


def _located(files: list[str], source: Path) -> list[str]:
    """One rule places all the paths, so that a missing image is never mistaken for another of the same name."""
    home = source.parent
    folders = [home, home / source.stem, home / "images", home / "imgs", home.parent]
    sample = files[:: max(len(files) // _SAMPLE, 1)]
    # An absolute path may be another machine's, whose end still holds here.
    depth = max((file.count("/") for file in sample if _is_absolute(file)), default=0)
    rules = [(folder, dropped) for dropped in range(depth + 1) for folder in folders]

    def place(file: str, folder: Path, dropped: int) -> str:
        if dropped and _is_absolute(file):
            file = file.split("/", dropped)[-1]
        return os.path.normpath(os.path.join(folder, file))

    best = max(rules, key=lambda rule: sum(os.path.isfile(place(file, *rule)) for file in sample))
    return [place(file, *best) for file in files]


def _is_absolute(file: str) -> bool:
    return file.startswith("/") or PureWindowsPath(file).is_absolute()
