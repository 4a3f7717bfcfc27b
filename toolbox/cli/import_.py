"""Turn a model from the hub, MMDetection, MMRotate or Darknet into a checkpoint, with a config to fine-tune it."""

import argparse
import shlex

from toolbox.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help="a hub id or its folder, a .py of MMDetection or MMRotate, or a Darknet .cfg"
    )
    parser.add_argument(
        "weights", metavar="WEIGHTS", help="for a .py its checkpoint, and for a .cfg its weights; otherwise none"
    )
    out = parser.add_argument("out", metavar="OUT.pth", help="the checkpoint to write; OUT_config.py goes beside it")
    out.required = False  # a hub model has no WEIGHTS. With nargs="?", no option could stand between the three
    parser.add_argument("--names", metavar="FILE", help="the classes' names, one a line")


def run(args: argparse.Namespace, show: options.Show) -> None:
    from toolbox.apis.importing import import_model

    if args.out is None:
        args.weights, args.out = None, args.weights
    result = import_model(args.config, args.weights, args.out, args.names)
    show(f"Checkpoint: {args.out}")
    if result.complete:
        show(f"Predict:    tbx predict {shlex.quote(args.out)} IMAGE")
    show(f"Train on:   tbx train {shlex.quote(result.config)} --data PATH")
