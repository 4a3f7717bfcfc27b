"""Compare runs: their scores, times and configs, and whether a difference is more than noise."""

import argparse
import json
import logging

from toolbox import storage
from toolbox.cli import options
from toolbox.config import import_custom_modules
from toolbox.errors import InputError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="WORK_DIR", help="work directories, checkpoints or .onnx files")
    add("--data", metavar="PATH", help="default: the data that they were trained on")
    add("--split", metavar="NAME", help="default: val")
    add("--plot", metavar="FILE.png", default="work_dirs/comparison.png", help="default: work_dirs/comparison.png")
    options.add_imports(parser)
    options.add_device(parser)
    options.add_json(parser)


def run(args: argparse.Namespace, show: options.Show) -> None:
    if storage.suffix(args.plot) not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot {args.plot}: name a file that ends in .png, .svg or .pdf.")
    plot = storage.Outputs.single(args.plot, "compare", "--plot")
    from toolbox.apis.comparing import as_text, compare
    from toolbox.visualization.comparison import save_comparison

    import_custom_modules(args.imports)
    comparison = compare(args.runs, args.data, args.split, args.device)
    show(json.dumps(comparison) if args.json else as_text(comparison))
    with plot.new() as path:
        save_comparison(path, comparison)
    logger.info("Plot: %s", args.plot)
