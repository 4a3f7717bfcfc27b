"""Score a checkpoint on labelled data."""

import argparse
import json
import logging

from toolbox.cli import options
from toolbox.errors import InputError, ToolboxError
from toolbox.memory import keep_freed_memory

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="[CONFIG] CKPT", help="a checkpoint carries its config, so CONFIG is optional")
    add("--data", metavar="PATH", help="default: the data that it was trained on")
    add("--split", metavar="NAME", help="default: val")
    add("--out", metavar="DIR", help="write metrics.json, the report, and a detector's boxes as COCO's results.json")
    report = parser.add_mutually_exclusive_group()
    report.add_argument("--report", metavar="FILE.html", help="default: in --out, or else in work_dirs/reports")
    report.add_argument("--no-report", action="store_true", help="write no report")
    add("--watch", metavar="WORK_DIR", help="score each new checkpoint of a run, until its training ends")
    add("--timeout", type=float, default=3600, metavar="S", help="with --watch, give up on a silent run (3600)")
    options.add_voc(parser)
    options.add_checkpoint_options(parser)


def run(args: argparse.Namespace, show: options.Show) -> None:
    files = [*args.files, args.watch] if args.watch else args.files
    if len(files) not in (1, 2):
        raise InputError("Name one checkpoint, or a work directory with --watch, and optionally a config before it.")
    if args.watch and (args.out or args.report or args.dota_submission):
        raise InputError("--out, --report and --dota-submission are for one checkpoint. Leave them out with --watch.")
    if args.report is not None and not args.report.lower().endswith((".html", ".htm")):
        raise InputError(f"--report {args.report}: name a file that ends in .html.")
    *config, source = files
    overrides = options.checkpoint_overrides(args)
    if args.voc:
        overrides["val_evaluator"] = {"_delete_": True, "type": "CocoMetric", "voc": True}

    from toolbox.apis import reporting
    from toolbox.apis.evaluation import Evaluation
    from toolbox.apis.loading import read_model

    keep_freed_memory()
    evaluation = Evaluation(args.data, args.split, config[0] if config else None, args.device, overrides)
    if args.watch:
        from toolbox.apis.watching import watch

        for metrics in watch(source, evaluation, args.timeout):
            show(json.dumps(metrics) if args.json else f"{metrics['checkpoint']}\n{evaluation.scorer.table(metrics)}")
        return

    builder = evaluation.open(checkpoint := read_model(source), source)
    scorer, submission = evaluation.scorer, None
    task, truth = scorer.task, scorer.dataset.truth
    if args.dota_submission:
        begin = task.submission(builder.config, source)
        submission = begin(args.dota_submission, truth.paths.tolist(), truth.classes, command="test")
    out = args.out and reporting.score_files(args.out, task.result_files)
    asked_for = args.report or (args.out and not args.no_report and f"{args.out}/{reporting.IN_OUT}")
    report = asked_for and reporting.report_file(asked_for)

    scores = evaluation(checkpoint, source)
    show(json.dumps(scores.metrics) if args.json else scorer.table(scores.metrics))
    if out:
        out.write(json.dumps(scores.metrics, indent=2).encode(), reporting.METRICS)
        for name, content in task.result_files.items():
            out.write(content(truth, scores.predictions).encode(), name)
    if submission:
        submission.write(dict(zip(truth.paths.tolist(), scores.predictions, strict=True)))
    if not args.no_report:
        place = asked_for or reporting.default_report(source, truth)
        try:
            (report or reporting.report_file(place)).write(reporting.report_page(checkpoint, source, scorer, scores))
        except ToolboxError as error:
            if args.report:
                raise
            logger.warning("No report was written: %s --report FILE.html chooses its place.", error)
        else:
            logger.info("Report: %s", place)
