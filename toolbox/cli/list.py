"""List the configs and the registered parts, or show one."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from toolbox.cli import options
from toolbox.errors import InputError, did_you_mean
from toolbox.logs import printable

if TYPE_CHECKING:
    from toolbox.catalogue import Entry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", metavar="KIND", help="such as configs, pretrained, backbones or losses")
    parser.add_argument("name", nargs="?", metavar="NAME", help="show this one's description and arguments")


def run(args: argparse.Namespace, show: options.Show) -> None:
    if args.kind == "pretrained":
        from toolbox.convert.mmdet import zoo

        show(_columns([(name, zoo.url_of(name)) for name in zoo.ZOO]))
        return
    from toolbox import catalogue
    from toolbox.registry import KINDS

    kinds = catalogue.kinds() if args.kind is None else [catalogue.kind_named(args.kind)]
    listed = {kind: catalogue.entries(kind) for kind in kinds}
    if args.name is not None:
        names = [entry.name for entry in listed[kinds[0]]]
        if args.name not in names:
            hint = did_you_mean(args.name, names)
            raise InputError(f"{args.name!r} is not among the {kinds[0]}.{hint} See `tbx list {kinds[0]}`.")
        listed = {kinds[0]: [entry for entry in listed[kinds[0]] if entry.name == args.name]}
        show(printable("\n\n".join(_details(entry, kinds[0] in KINDS) for entry in listed[kinds[0]])))
    else:
        for kind, entries in listed.items():
            rows = [(e.name, e.package, textwrap.shorten(e.summary, 100, placeholder="...")) for e in entries]
            show(printable(_columns(rows) if args.kind else f"{kind}\n{_columns(rows, '  ')}"))
    for kind in listed.keys() & KINDS.keys():
        for entry in listed[kind]:
            KINDS[kind].get(entry.name)  # raises if two packages have taken the name


def _details(entry: "Entry", is_part: bool) -> str:
    parts = [f"{entry.name}, from {entry.package} ({entry.source})", entry.doc]
    settable = [
        (each.name, "required" if each.default is None else f"= {each.default}", each.annotation)
        for each in entry.arguments
        if not each.inferred
    ]
    if is_part:
        parts.append(f"Arguments:\n{_columns(settable, '  ')}" if settable else "It has no arguments to set.")
    if inferred := [each.name for each in entry.arguments if each.inferred]:
        parts.append(f"Worked out for you: {', '.join(inferred)}.")
    return "\n\n".join(filter(None, parts))


def _columns(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    widths = [min(max(map(len, column)), 44) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)
