"""Check, convert, tile or segment a dataset."""

import argparse
import json
from typing import Any

from toolbox import storage
from toolbox.arguments import call_with
from toolbox.cli import options
from toolbox.logs import printable
from toolbox.memory import keep_freed_memory, without_collector

SAM = "facebook/sam2.1-hiera-tiny"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    commands = [actions.add_parser(f.__name__[1:], help=f.__doc__, description=f.__doc__) for f in _ACTIONS]
    check, convert, tile, segment = commands
    for command, action in zip(commands, _ACTIONS, strict=True):
        command.set_defaults(action=action)
        command.add_argument("path", metavar="PATH", help="a dataset's folder or annotation file")
    for command in (convert, tile, segment):
        command.add_argument("out", metavar="OUT", help="a new folder")

    check.add_argument("--config", metavar="CONFIG", help="also find objects that are too small for this config")
    check.add_argument("--sheet", metavar="FILE", help="where the contact sheet goes (default: in work_dirs/checks)")
    options.add_json(check)
    options.add_target(convert)
    tile.add_argument("--size", dest="tile", type=options.positive, default=1024, metavar="N", help="default: 1024")
    options.add_tile_options(tile)
    segment.add_argument("--model", default=SAM, metavar="NAME", help=f"a hub id or folder of SAM 2 (default: {SAM})")
    segment.add_argument("--device", metavar="NAME", help="default: a GPU if there is one")


def run(args: argparse.Namespace, show: options.Show) -> int | None:
    return args.action(args, show)


def _check(args: argparse.Namespace, show: options.Show) -> int:
    """Count a dataset's images and objects, look for faults, and draw a contact sheet."""
    with without_collector():
        from toolbox.apis.checking import check_data
        from toolbox.data.checks.summary import summary

    keep_freed_memory()
    findings, sheet = check_data(args.path, args.config, args.sheet)
    if args.json:
        show(json.dumps(findings.as_json() | {"sheet": sheet}))
    else:
        show(summary(findings) + (f"\nSee that the labels fit the images in {printable(sheet)}" if sheet else ""))
    return 2 if any(problem.level == "error" for problem in findings.problems) else 0


def _convert(args: argparse.Namespace, show: options.Show) -> None:
    """Copy a dataset, with its images and splits, into another format."""
    from toolbox.data.writers.conversion import convert_dataset

    source = storage.local_dataset(args.path)
    with storage.new_folder(args.out) as out:
        splits = convert_dataset(source, out, args.to)
    show(f"{_counts(splits)}\nThe {args.to} dataset is in {args.out}.")


def _tile(args: argparse.Namespace, show: options.Show) -> None:
    """Cut large images and their labels into a dataset of tiles."""
    from toolbox.data.tiling import Tiling, tile_dataset

    tiling = call_with(Tiling, options.tile_settings(args) or {}, "tbx data tile")
    source = storage.local_dataset(args.path)
    with storage.new_folder(args.out) as out:
        tile_dataset(source, out, tiling)
    show(f"The tiles are in {args.out}. Train on them with --data {args.out}")


def _segment(args: argparse.Namespace, show: options.Show) -> None:
    """Copy a dataset as COCO, with a mask from SAM 2 for each box."""
    from toolbox.apis.segmenting import segment_dataset

    source = storage.local_dataset(args.path)
    with storage.new_folder(args.out) as out:
        splits = segment_dataset(source, out, args.model, args.device)
    show(_counts(splits))
    show(f"The masks in {args.out} are model-labelled. Look at some with `tbx data check {args.out}`")


def _counts(splits: dict[str, Any]) -> str:
    return "\n".join(f"{name}: {len(each)} image(s), {len(each.labels)} object(s)" for name, each in splits.items())


_ACTIONS = (_check, _convert, _tile, _segment)
