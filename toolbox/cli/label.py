"""Have a detector label images, for a person to correct in a labelling tool."""

import argparse
import json

from toolbox import storage
from toolbox.cli import options
from toolbox.logs import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CKPT", help="a detector's checkpoint or .onnx file")
    add("images", nargs="+", metavar="IMAGES", help="images, folders or globs")
    add("out", metavar="OUT", help="a new folder")
    options.add_target(parser)
    add("--score-thr", type=float, metavar="T", help="default: the best one on validation")
    add("--limit", type=options.positive, metavar="N", help="keep only so many of the least certain images")
    options.add_checkpoint_options(parser, submission=False)


def run(args: argparse.Namespace, show: options.Show) -> int:
    from toolbox.apis.labelling import ORDER, label_images
    from toolbox.apis.loading import load

    predictor = load(args.checkpoint, args.device, cfg_options=options.checkpoint_overrides(args))
    with storage.new_folder(args.out) as out:
        labels, unread = label_images(predictor, args.images, out, args.to, args.score_thr, args.limit)
    if args.json:
        show(json.dumps({"images": len(labels), "objects": len(labels.labels), "unreadable": unread}))
    else:
        show(
            printable(f"{len(labels)} image(s) with {len(labels.labels)} model-labelled object(s) are in {args.out}.")
            + f" {ORDER} lists them, the least certain first."
        )
    return 2 if unread else 0
