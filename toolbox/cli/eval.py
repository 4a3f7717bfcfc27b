"""Score a file of predictions against labels. It needs no images, except to size YOLO's boxes."""

import argparse
import gc
import json

from toolbox import storage
from toolbox.cli import options
from toolbox.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a dataset's folder or annotation file")
    parser.add_argument("predictions", metavar="PREDICTIONS", help="COCO results, or output of `tbx predict --json`")
    parser.add_argument("--split", metavar="NAME", help="default: val")
    options.add_voc(parser)
    options.add_json(parser)


def run(args: argparse.Namespace, show: options.Show) -> None:
    gc.disable()  # it would go through millions of rows again and again, and they hold no cycles
    try:
        _score(args, show)
    finally:
        gc.freeze()  # these two make every object old, or the collector would start with all of torch's
        gc.unfreeze()
        gc.enable()


def _score(args: argparse.Namespace, show: options.Show) -> None:
    from toolbox.data.checks.boxes import boxes_in_fractions, images_with
    from toolbox.data.splits import read_split
    from toolbox.evaluation import CocoMetric, metrics_table, read_predictions

    file = storage.local_file(args.predictions, "PREDICTIONS") if storage.is_url(args.predictions) else args.predictions
    truth = read_split(storage.local_dataset(args.data), args.split, need_images=False)
    if (unsized := boxes_in_fractions(truth)).any():
        raise InputError(
            f"{truth.source}: YOLO gives boxes as fractions of the image, and the images of {unsized.sum()} box(es) are"
            f" missing or unreadable: {images_with(truth, unsized)}. Restore them."
        )
    metrics = CocoMetric(voc=args.voc or None)(truth, read_predictions(file, truth))
    show(json.dumps(metrics) if args.json else metrics_table(metrics))
