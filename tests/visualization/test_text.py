import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from toolbox.visualization import text
from toolbox.visualization.text import text_mask


@pytest.fixture(autouse=True)
def system_fonts(monkeypatch):
    """The machine's fonts: none, until a test adds some."""
    fonts = []
    monkeypatch.setattr(text, "_system_fonts", lambda: fonts)
    yield fonts
    for remembered in (text_mask, text._font_with, text._warn_once):
        remembered.cache_clear()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("letters", ["éñőß", "ЖюЯї", "Ωλξψ", "数据车辆", "貓鳥", "ねこネコ", "고양이"])
def test_every_letter_has_its_own_glyph_without_system_fonts(letters):
    # Missing glyphs would all be the same box.
    assert len({text_mask(letter, 16).tobytes() for letter in letters}) == len(letters)


def test_scripts_mix_in_one_line():
    def ink(line):
        return text_mask(line, 20).sum(dtype=int)

    assert ink("é数据Ж") == pytest.approx(ink("é") + ink("数据") + ink("Ж"), rel=0.01)


def test_combining_accents_and_line_breaks_draw_as_plain_text():
    assert np.array_equal(text_mask("cafe\u0301\nnoir", 14), text_mask("café noir", 14))


@pytest.mark.filterwarnings("error")
def test_a_system_font_fills_in_and_a_damaged_one_is_passed_over(system_fonts, tmp_path):
    (tmp_path / "damaged.ttf").write_bytes(b"not a font")
    maths = shutil.copy(Path(matplotlib.get_data_path()) / "fonts/ttf/STIXGeneral.ttf", tmp_path)
    system_fonts += [str(tmp_path / "damaged.ttf"), maths]
    fraktur_a, fraktur_b = "\U0001d504", "\U0001d505"
    assert text_mask(fraktur_a, 16).tobytes() != text_mask(fraktur_b, 16).tobytes()


def test_characters_that_no_font_has_warn_once_with_the_fix():
    with pytest.warns(UserWarning, match="apt-get install") as warnings:
        first, second = text_mask("कख", 16), text_mask("गघ", 16)
    assert len(warnings) == 1
    assert first.any()
    assert np.array_equal(first, second)


def test_drawing_imports_neither_matplotlib_nor_torch():
    script = """
import sys, numpy as np
from toolbox.visualization import draw_boxes
draw_boxes(np.zeros((99, 99, 3), np.uint8), [[[9, 9], [70, 9], [70, 70], [9, 70]]], [0], ["cat"])
sys.exit(bool({"matplotlib", "torch"} & set(sys.modules)))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
