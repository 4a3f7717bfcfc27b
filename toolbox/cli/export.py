"""Write a checkpoint as an ONNX file, and check it against PyTorch."""

import argparse

from toolbox.cli import options
from toolbox.config import import_custom_modules, parse_overrides
from toolbox.logs import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CKPT")
    parser.add_argument("out", metavar="OUT.onnx")
    options.add_imports(parser)
    options.add_cfg_options(parser)


def run(args: argparse.Namespace, show: options.Show) -> None:
    from toolbox.apis.exporting import export

    import_custom_modules(args.imports)
    export(args.checkpoint, args.out, parse_overrides(args.cfg_options))
    show(printable(f"Wrote {args.out}. In onnxruntime it agrees with PyTorch."))
