"""Score a file of predictions against labels. It needs no images, except to size YOLO's boxes."""

import argparse
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from toolbox import storage
from toolbox.cli import options
from toolbox.errors import InputError
from toolbox.memory import keep_freed_memory, without_collector

_NOTES = {
    "score_thr": "This is the score of a list cut at {:g}, not that of the model.",
    "lowest_score": "No detection scores below {:.3g}, so this is the score of a list cut there.",
    "images_without_line": "{} image(s) have no line in the file, and count as having no detections.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a dataset's folder or annotation file")
    parser.add_argument(
        "predictions", metavar="PREDICTIONS", help="COCO results, or the JSON lines or map layer of `tbx predict`"
    )
    parser.add_argument("--split", metavar="NAME", help="default: val")
    parser.add_argument("--as-cut", action="store_true", help="score a list that --score-thr has cut, as it is")
    options.add_voc(parser)
    options.add_json(parser)


@without_collector()
def run(args: argparse.Namespace, show: options.Show) -> None:
    from toolbox.data.checks.boxes import boxes_in_fractions, images_with
    from toolbox.data.splits.boxes import read_split
    from toolbox.evaluation import CocoMetric, metrics_table
    from toolbox.evaluation.plain_results import plain_results
    from toolbox.evaluation.reading import has_details, is_map, read_prediction_file

    path = storage.local_file(args.predictions, "PREDICTIONS") if storage.is_url(args.predictions) else args.predictions
    data = storage.local_dataset(args.data)
    keep_freed_memory()
    plain = None if is_map(Path(path)) else plain_results(Path(path))
    truth = read_split(data, args.split, need_images=False, detailed=not plain and has_details(path))
    if (unsized := boxes_in_fractions(truth)).any():
        raise InputError(
            f"{truth.source}: YOLO gives boxes as fractions of the image, and the images of {unsized.sum()} box(es) are"
            f" missing or unreadable: {images_with(truth, unsized)}. Restore them."
        )
    file = read_prediction_file(path, truth, cache(lambda: _all_classes(data, truth.classes)), plain)
    if file.score_thr is not None and not args.as_cut:
        raise InputError(
            f"{args.predictions}: the list was cut at a score of {file.score_thr:g}, but its model is scored down to"
            f" {file.scoring_thr:g}, so the figures would be too low. Predict with `--score-thr {file.scoring_thr}`,"
            " or use `tbx test`. To score the list as it is, add --as-cut."
        )
    if file.found.box_type.name == "rotated":
        truth = truth.rotated()
    if "mask" in file.found.fields:
        truth = truth.with_masks()
    metrics = CocoMetric(voc=args.voc or None)(truth, file.found)
    notes: dict[str, Any] = {key: value for key in _NOTES if (value := getattr(file, key))}
    if args.json:
        show(json.dumps(metrics | notes))
    else:
        show(
            "\n".join(
                [metrics_table(metrics, CocoMetric.shown), *(_NOTES[key].format(value) for key, value in notes.items())]
            )
        )


def _all_classes(data: Path, known: tuple[str, ...]) -> list[str] | None:
    from toolbox.data.formats import open_dataset

    dataset = open_dataset(data)
    if dataset.lists_classes:
        return None
    names = set(known)
    for split in dataset.splits:
        with suppress(InputError):  # such as a test split whose labels were never published
            names.update(dataset.read(split).classes)
    return sorted(names)
