"""Builds the manual as a site: python tools/build_site.py [FOLDER]

The pages keep their places in the repository, so that one link works there and here. The README's
table of pages is the menu, and the reference is generated from the registries.
"""

import html
import re
import shutil
import sys
import tempfile
from pathlib import Path

from mkdocs.commands.build import build
from mkdocs.config import load_config

from toolbox import catalogue

ROOT = Path(__file__).parents[1]
SOURCES = ("README.md", "docs/**/*.*", "configs/*/README.md", "plugins/README.md", "plugins/*/README.md")


def reference_page(kind: str) -> str:
    lines = [f"# {kind.replace('_', ' ').capitalize()}", "", f"The same is shown by `tbx list {kind} NAME`."]
    for entry in catalogue.entries(kind):
        lines += ["", f"## {entry.name}", "", f"From {entry.package}, `{entry.source}`.", "", entry.doc]
        if settable := [argument for argument in entry.arguments if not argument.inferred]:
            lines += ["", "| Argument | Type | Default |", "|---|---|---|"]
            lines += [f"| `{a.name}` | {_code(a.annotation)} | {_code(a.default) or 'required'} |" for a in settable]
    return "\n".join(lines) + "\n"


def _code(text: str | None) -> str:
    return f"<code>{html.escape(text).replace('|', '&#124;').replace('[', '&#91;')}</code>" if text else ""


def build_site(out: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        pages = Path(name, "pages")
        for file in (file for pattern in SOURCES for file in ROOT.glob(pattern)):
            (copy := pages / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        (pages / "reference").mkdir()
        for kind in catalogue.kinds():
            (pages / f"reference/{kind}.md").write_text(reference_page(kind), "utf-8")

        def below(pattern: str) -> list[str]:
            return sorted(file.relative_to(pages).as_posix() for file in pages.glob(pattern))

        manual = re.findall(r"^\| \[(.+?)\]\((docs/.+?\.md)\)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
        (settings := Path(name, "mkdocs.yml")).write_text("site_name: toolbox")
        config = load_config(
            str(settings),
            docs_dir=str(pages),
            site_dir=str(out.absolute()),
            nav=[
                {"Home": "README.md"},
                {"Manual": [{title: page} for title, page in manual]},
                {"Recipes": below("configs/*/*.md")},
                {"Plugins": below("plugins/**/*.md")},
                {"Reference": below("reference/*.md")},
            ],
            theme={"name": "readthedocs", "highlightjs": False},
            use_directory_urls=False,  # so that it also opens from a disk
            strict=True,
            validation={"omitted_files": "warn", "unrecognized_links": "warn", "anchors": "warn"},
        )
        build(config)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "site")
    if folder.exists() and any(folder.iterdir()) and not (folder / "search/search_index.json").exists():
        sys.exit(f"error: {folder} holds other files, which building would delete. Name a new folder.")
    build_site(folder)
    print(folder / "index.html")
