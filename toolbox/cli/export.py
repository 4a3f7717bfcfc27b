"""Write a checkpoint as an ONNX file, and check it against PyTorch."""

import argparse
import json
import re

from toolbox.cli import options
from toolbox.config import import_custom_modules, parse_overrides
from toolbox.errors import InputError
from toolbox.logs import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CKPT")
    add("out", metavar="OUT.onnx")
    add("--fixed", type=_size, metavar="WxH", help="one size, with no NMS and no loop, for TensorRT, OpenVINO and NPUs")
    add("--int8", action="store_true", help="calibrate, score and time a file in 8 bits, and write that")
    add("--data", metavar="PATH", help="with --int8 (default: the data that it was trained on)")
    add("--max-loss", type=float, metavar="D", help="with --int8, the most that the score may fall (default: 0.01)")
    options.add_imports(parser)
    options.add_json(parser)
    options.add_cfg_options(parser)


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"([1-9]\d{1,3})(?:[xX,]([1-9]\d{1,3}))?", text)):
        raise argparse.ArgumentTypeError(f"expected a width and a height, such as 640x480, got {text!r}")
    return int(sides[1]), int(sides[2] or sides[1])


def run(args: argparse.Namespace, show: options.Show) -> None:
    if not args.int8 and (args.data or args.max_loss is not None):
        raise InputError("--data and --max-loss are for --int8. Add that, or leave them out.")
    if not 0 <= (max_loss := 0.01 if args.max_loss is None else args.max_loss) <= 1:
        raise InputError(f"--max-loss: expected a number from 0 to 1, got {max_loss}.")
    from toolbox.apis.exporting import export
    from toolbox.apis.shrinking import Int8

    import_custom_modules(args.imports)
    int8 = Int8(args.data, max_loss) if args.int8 else None
    export(args.checkpoint, args.out, parse_overrides(args.cfg_options), args.fixed, int8)
    if args.json:
        show(json.dumps({"file": args.out} | (int8.trade if int8 else {})))
    elif int8:
        show(f"{int8.table()}\nWrote {printable(args.out)}.")
    else:
        show(printable(f"Wrote {args.out}. In onnxruntime it agrees with PyTorch."))
