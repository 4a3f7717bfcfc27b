"""Find objects in images, read their text or classify them, with a checkpoint."""

import argparse
import json
import logging
import sys
from contextlib import closing
from typing import Any

from toolbox.cli import options
from toolbox.errors import InputError
from toolbox.logs import printable, progress_bar
from toolbox.memory import keep_freed_memory, without_collector

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CKPT", help="a checkpoint, or an exported .onnx file")
    add("inputs", nargs="+", metavar="INPUT", help="images, videos, folders or globs")
    add("--out", metavar="DIR", help="write pictures and predictions.jsonl (default without --json: predictions)")
    add(
        "--score-thr",
        type=float,
        metavar="T",
        help="default: the best one on validation, or 0.05 with --dota-submission",
    )
    add("--then", metavar="CKPT", help="a text recogniser or classifier, for each box that the detector finds")
    add(
        "--margin",
        type=float,
        default=0.0,
        metavar="M",
        help="with --then, widen each box all round by this share of its shorter side (0)",
    )
    add("--csv", action="store_true", help="also write predictions.csv, with a row for each object")
    add("--crops", action="store_true", help="also write a picture of each object, in crops/CLASS")
    add("--gpkg", action="store_true", help="for a georeferenced image, a GeoPackage in its CRS in place of GeoJSON")
    options.add_checkpoint_options(parser)


def run(args: argparse.Namespace, show: options.Show) -> int:
    with without_collector():
        from toolbox.apis.loading import load
        from toolbox.apis.prediction_folder import PredictionFolder
        from toolbox.engine.hardware import Environment, choose_device
        from toolbox.inference.sources import find_inputs, is_video
        from toolbox.tasks import task_named

    files, problems = find_inputs(args.inputs)
    for problem in problems if files else problems[:-1]:
        logger.error("%s", problem)
    if not files:
        raise problems[-1]
    threshold = args.score_thr
    if not 0 <= (threshold or 0) <= 1:
        raise InputError(f"--score-thr: expected a number from 0 to 1, got {threshold}.")
    if args.dota_submission and any(map(is_video, files)):
        raise InputError("--dota-submission is for images. Leave the videos out.")
    extras = args.csv, args.crops, args.gpkg
    out = args.out or (None if (args.json or args.dota_submission) and not any(extras) else "predictions")
    folder = out and PredictionFolder(out, files, *extras)
    overrides = options.checkpoint_overrides(args)
    keep_freed_memory()
    predictor = load(args.checkpoint, args.device, then=args.then, margin=args.margin, cfg_options=overrides)
    Environment(**predictor.loaded.config["env_cfg"]).limit(choose_device(args.device))
    submission = None
    if args.dota_submission:
        begin = task_named(predictor.model.task).submission(predictor.loaded.config, args.checkpoint)
        submission = begin(args.dota_submission, files, predictor.classes, command="predict")
    if threshold is None and predictor.score_thr is not None:
        threshold = predictor.scoring_thr if submission else predictor.score_thr
        logger.info("Detections that score %g or more. --score-thr sets another threshold.", threshold)

    def report(problem: InputError) -> None:
        logger.error("%s", problem)
        problems.append(problem)

    results, submitted, done = predictor.stream(files, threshold, on_error=report), {}, set()
    with _progress_bar() as bar, closing(folder.saving(results) if folder else results) as results:
        task = bar.add_task("", total=len(files))
        for result in results:
            file, frame = result.origin.name, "" if result.frame is None else f", frame {result.frame}"
            show(json.dumps(result.to_dict()) if args.json else printable(f"{file}{frame}: {result}"))
            if submission:
                submitted[file] = result.scored
            done.add(file)
            bar.update(task, completed=len(done), description=frame[2:])
    if out and done:
        logger.info("Pictures and predictions.jsonl are in %s", out)
    if submission and submitted:
        submission.write(submitted)
    return 2 if problems else 0


def _progress_bar() -> Any:
    """On a terminal that the results are not printed to. Where they are, their lines show the progress."""
    results_on_terminal = sys.__stdout__ is not None and sys.__stdout__.isatty()
    return progress_bar(redirect_stdout=False, disable=not sys.stderr.isatty() or results_on_terminal)
