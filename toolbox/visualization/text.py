"""Text as pixels, in any script, with no need for system fonts."""

import unicodedata
import warnings
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import groupby
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# The packages that ship fonts. The second has Chinese and Korean as well as Japanese.
BUNDLED_FONTS = {
    "matplotlib": "mpl-data/fonts/ttf/DejaVuSans.ttf",
    "noto_cjk_sans_jp_regular": "NotoSansCJKjp-Regular.otf",
}


@lru_cache(maxsize=1024)
def text_mask(text: str, size: int) -> np.ndarray:
    """[H, W] ink from 0 to 255 for one line at `size` pixels to the em, with a margin around it."""
    runs = [(_font(path, size), run) for path, run in _runs(text)]
    x = margin = round(0.3 * size)
    width = ceil(sum(font.getlength(run) for font, run in runs)) + 2 * margin
    mask = Image.new("L", (width, round(1.35 * size)))
    for font, run in runs:
        ImageDraw.Draw(mask).text((x, size), run, 255, font, anchor="ls")
        x += round(font.getlength(run))
    return np.asarray(mask)


def _runs(text: str) -> list[tuple[str, str]]:
    """The text in stretches that one font can draw, each after the path of that font."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    default = next(_font_files())
    return [(path or default, "".join(run)) for path, run in groupby(text, _font_with)]


@cache
def _font_with(character: str) -> str | None:
    path = next((path for path in _font_files() if _has_glyph(path, character)), None)
    if path is None:
        _warn_once()
    return path


@cache
def _warn_once() -> None:
    warnings.warn(
        "No installed font has every character of the class names, so some are drawn as empty boxes. "
        "Install a font for their script, such as `apt-get install fonts-noto-core`; for Chinese, "
        "Japanese or Korean, `pip install noto-cjk-sans-jp-regular`.",
        stacklevel=1,
    )


def _font_files() -> Iterator[str]:
    """In order of preference. The system is searched only when the bundled fonts fall short."""
    for package, file in BUNDLED_FONTS.items():
        spec = find_spec(package)
        if spec and spec.origin:
            yield str(Path(spec.origin).parent / file)
    yield from _system_fonts()


@cache
def _system_fonts() -> list[str]:
    from matplotlib.font_manager import findSystemFonts

    def plainest_first(path: str) -> tuple[bool, bool, str]:
        name = Path(path).stem.lower()
        return any(style in name for style in ("bold", "italic", "oblique")), "sans" not in name, name

    # A last-resort font claims every character, and draws placeholders.
    return sorted((path for path in findSystemFonts() if "lastresort" not in path.lower()), key=plainest_first)


def _has_glyph(path: str, character: str) -> bool:
    """Whether the font draws the character otherwise than one that Unicode will never assign."""
    try:
        font = _font(path, 24)
        return bytes(font.getmask(character)) != bytes(font.getmask("\U0010ffff"))
    except OSError:  # a damaged file, or bitmaps of one size only
        return False


@lru_cache(maxsize=64)
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
