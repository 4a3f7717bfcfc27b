"""Work on datasets."""

import argparse
from contextlib import nullcontext

from toolbox import storage
from toolbox.arguments import call_with
from toolbox.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "Cut large images and their labels into a dataset of tiles."
    tile = parser.add_subparsers(metavar="ACTION", required=True).add_parser("tile", help=text, description=text)
    tile.add_argument("path", metavar="PATH", help="a dataset's folder or annotation file")
    tile.add_argument("out", metavar="OUT", help="a new folder")
    tile.add_argument("--size", dest="tile", type=options.positive, default=1024, metavar="N", help="default: 1024")
    options.add_tile_options(tile)


def run(args: argparse.Namespace, show: options.Show) -> None:
    from toolbox.data.tiling import Tiling, tile_dataset

    tiling = call_with(Tiling, options.tile_settings(args) or {}, "tbx data tile")
    source = storage.local_dataset(args.path)
    with storage.writing_to(args.out) if storage.is_url(args.out) else nullcontext(args.out) as out:
        tile_dataset(source, out, tiling)
    show(f"The tiles are in {args.out}. Train on them with --data {args.out}")
