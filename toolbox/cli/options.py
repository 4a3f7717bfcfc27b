"""Flags that several commands share."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from toolbox.config import import_custom_modules, parse_overrides
from toolbox.errors import InputError

Show = Callable[[str], None]
"""Prints a result to standard output."""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def band_list(text: str) -> list[int]:
    spans = [re.fullmatch(r"\s*([1-9]\d{0,3})(?:-([1-9]\d{0,3}))?\s*", part) for part in text.strip(", ").split(",")]
    if not all(span and int(span[1]) <= int(span[2] or span[1]) for span in spans):
        raise argparse.ArgumentTypeError(f"expected numbers from 1, such as 3,2,1 or 1-8, got {text!r}")
    return [band for span in spans if span for band in range(int(span[1]), int(span[2] or span[1]) + 1)]


class _Joined(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, [each for part in values for each in part])


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a config file, or a name from `tbx list configs`")


def add_config_or_fitting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "config",
        nargs="?",
        metavar="CONFIG",
        help="a config file or a name from `tbx list configs`; without it, one is fitted",
    )
    add("--data", metavar="PATH", help="a dataset's folder or annotation file; its format is detected")
    add(
        "--time",
        metavar="T",
        help="without a config: how long the whole run may take, such as 90s or 2h (default: 10m)",
    )
    add("--prefer", choices=["accuracy", "speed"], help="without a config: speed picks a model that predicts quickly")
    add("--task", help="without a config: boxes, rotated, masks, keypoints, text or classes (default: as labelled)")
    add(
        "--bands",
        type=band_list,
        nargs="+",
        action=_Joined,
        metavar="N",
        help="a detector's bands, such as 3,2,1 or 1-8 (default: all)",
    )
    add("--load-from", metavar="CKPT", help="start from these weights: a checkpoint, a published name or a hub id")
    add("--train-split", metavar="NAME", help="default: train")
    add("--val-split", metavar="NAME", help="default: val, or a tenth held out from training")


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    text = "set keys of the config, such as optim_wrapper.optimizer.lr=0.002"
    parser.add_argument("--cfg-options", nargs="+", action="extend", default=[], metavar="K=V", help=text)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: the best one present)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON alone on standard output")


def add_target(parser: argparse.ArgumentParser) -> None:
    formats = ("coco", "voc", "yolo", "yolo-obb", "yolo-seg", "yolo-pose", "dota", "cvat", "labelme", "label-studio")
    parser.add_argument(
        "--to",
        required=True,
        choices=formats,
        type=lambda name: name.lower().replace("_", "-").replace("labelstudio", "label-studio"),
    )


def add_voc(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--voc", action="store_true", help="add VOC07 and VOC12 AP, whatever the data's format")


def add_imports(parser: argparse.ArgumentParser) -> None:
    text = "import modules that register the checkpoint's custom parts"
    parser.add_argument("--import", dest="imports", nargs="+", default=[], metavar="MODULE", help=text)


def add_checkpoint_options(parser: argparse.ArgumentParser, submission: bool = True) -> None:
    """For commands that run a checkpoint on images."""
    parser.add_argument("--tile", type=positive, metavar="SIZE", help="predict in tiles of this side, and merge")
    add_tile_options(parser)
    if submission:
        parser.add_argument("--dota-submission", metavar="DIR", help="write the files that DOTA's server takes")
    add_imports(parser)
    add_device(parser)
    add_json(parser)
    add_cfg_options(parser)


def add_tile_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overlap", type=int, metavar="N", help="pixels that tiles share (default: about a fifth)")
    parser.add_argument("--scales", type=float, nargs="+", metavar="S", help="tile the image at each of these scales")


def tile_settings(args: argparse.Namespace) -> dict[str, Any] | None:
    given = {"size": args.tile, "overlap": args.overlap, "scales": args.scales}
    settings = {key: value for key, value in given.items() if value is not None}
    if settings and args.tile is None:
        raise InputError("--overlap and --scales need --tile SIZE.")
    return settings or None


def checkpoint_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Carries out --import, and returns --cfg-options with the tiling flags laid over them."""
    if args.imports:
        import_custom_modules(args.imports)
    overrides = parse_overrides(args.cfg_options)
    if tile := tile_settings(args):
        overrides["val_cfg.tile"] = {"overlap": None, "scales": [1.0], **tile}
    return overrides
