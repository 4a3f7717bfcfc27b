"""List the shipped configs and the registered parts."""

import argparse
import ast
import inspect
import textwrap

from toolbox.cli import options
from toolbox.config import shipped_configs
from toolbox.errors import InputError, did_you_mean


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", metavar="KIND", help="such as configs, backbones or losses")


def run(args: argparse.Namespace, show: options.Show) -> None:
    from toolbox.registry import KINDS

    kinds = ["configs", *KINDS]
    if args.kind is None:
        for kind in kinds:
            names = shipped_configs() if kind == "configs" else KINDS[kind].names()
            show(
                f"{kind}\n"
                + textwrap.fill(", ".join(names) or "(none)", 100, initial_indent="  ", subsequent_indent="  ")
            )
        return

    wanted = args.kind.lower()
    kind = next((name for name in (wanted, f"{wanted}s", f"{wanted}es") if name in kinds), "")
    if not kind:
        raise InputError(f"There is no kind {args.kind!r}.{did_you_mean(wanted, kinds)} They are: {', '.join(kinds)}.")
    if kind == "configs":
        docs = {name: ast.get_docstring(ast.parse(file.read_bytes())) for name, file in shipped_configs().items()}
    else:
        docs = {name: inspect.getdoc(KINDS[kind].get(name)) for name in KINDS[kind].names()}
    width = max(map(len, docs), default=0)
    for name, doc in docs.items():
        summary = " ".join((doc or "").split("\n\n")[0].split()).partition(". ")[0]
        show(f"{name:<{width}}  {textwrap.shorten(summary, 110, placeholder='...')}".rstrip())
