"""Find objects in images, read their text or classify them, with a checkpoint."""

import argparse
import json
import logging
import sys
from contextlib import ExitStack
from typing import Any

from toolbox import storage
from toolbox.cli import options
from toolbox.errors import InputError
from toolbox.logs import printable, progress_bar

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CKPT", help="a checkpoint, or an exported .onnx file")
    add("inputs", nargs="+", metavar="INPUT", help="images, videos, folders or globs")
    add(
        "--out",
        metavar="DIR",
        help="write pictures and predictions.jsonl (default without --json: predictions)",
    )
    add("--score-thr", type=float, metavar="T", help="default: 0.3, or 0.05 with --dota-submission")
    add("--then", metavar="CKPT", help="a text recogniser or classifier, for each box that the detector finds")
    add(
        "--margin",
        type=float,
        default=0.0,
        metavar="M",
        help="with --then, widen each box all round by this share of its shorter side (0)",
    )
    options.add_checkpoint_options(parser)


def run(args: argparse.Namespace, show: options.Show) -> int:
    from toolbox.apis.inputs import find_inputs, is_video, picture_names
    from toolbox.apis.predicting_files import FileRun
    from toolbox.apis.prediction import DetectionPredictor, load
    from toolbox.evaluation import dota_image_names, write_dota_submission

    files, problems = find_inputs(args.inputs)
    for problem in problems if files else problems[:-1]:
        logger.error("%s", problem)
    if not files:
        raise problems[-1]
    threshold = 0.05 if args.score_thr is None and args.dota_submission else args.score_thr
    if not 0 <= (threshold or 0) <= 1:
        raise InputError(f"--score-thr: expected a number from 0 to 1, got {threshold}.")
    if args.dota_submission:
        dota_image_names(files)
        if any(map(is_video, files)):
            raise InputError("--dota-submission is for images. Leave the videos out.")
    out = args.out or (None if args.json or args.dota_submission else "predictions")
    pictures = picture_names(files, out) if out else {}
    overrides = options.checkpoint_overrides(args)
    predictor = load(args.checkpoint, args.device, then=args.then, margin=args.margin, cfg_options=overrides)
    for flag, value in (("--dota-submission", args.dota_submission), ("--score-thr", args.score_thr)):
        if value is not None and not isinstance(predictor, DetectionPredictor):
            raise InputError(f"{flag} is for detectors, and {args.checkpoint} is {predictor.kind}. Leave it out.")

    submitted = {}
    with ExitStack() as stack:
        folder = stack.enter_context(storage.writing_to(out)) if out else None
        lines = folder and stack.enter_context((folder / "predictions.jsonl").open("w", encoding="utf-8"))
        work = FileRun(predictor, threshold, {file: folder / name for file, name in pictures.items() if folder})
        bar = stack.enter_context(_progress_bar())
        task = bar.add_task("", total=len(files))
        for outcome in work(files):
            line = json.dumps(outcome.to_dict())
            show(line if args.json else printable(str(outcome)))
            if lines:
                print(line, file=lines)
            if args.dota_submission:
                submitted[outcome.file] = outcome.result.detections
            frame = "" if outcome.frame is None else f"frame {outcome.frame}"
            bar.update(task, completed=work.finished, description=frame)
    if out:
        logger.info("Pictures and predictions.jsonl are in %s", out)
    if submitted:
        with storage.writing_to(args.dota_submission) as folder:
            write_dota_submission(folder, list(submitted), predictor.classes, list(submitted.values()))
    return 2 if problems or work.failed else 0


def _progress_bar() -> Any:
    """On a terminal that the results are not printed to. Where they are, their lines show the progress."""
    results_on_terminal = sys.__stdout__ is not None and sys.__stdout__.isatty()
    return progress_bar(redirect_stdout=False, disable=not sys.stderr.isatty() or results_on_terminal)
