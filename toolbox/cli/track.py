"""Follow and count objects through a video, a folder of frames, or a file of detections."""

import argparse
import json
import logging
from collections.abc import Iterator
from typing import Any

from toolbox.cli import options
from toolbox.errors import InputError
from toolbox.logs import with_progress
from toolbox.memory import keep_freed_memory

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", nargs="?", metavar="CKPT", help="a detector's checkpoint or .onnx file")
    add("video", nargs="?", metavar="VIDEO", help="a video, or a folder or pattern of frames")
    add("--detections", metavar="FILE", help="MOTChallenge detections, in place of CKPT and VIDEO")
    add(
        "--out",
        metavar="DIR|FILE.txt",
        help="a video, MOT text and JSON lines, or the text alone (default without --json: tracks)",
    )
    add("--score-thr", type=float, metavar="T", help="that starts a track (default: the model's, or 0.6 for a file)")
    add("--line", type=_line, metavar="X1,Y1,X2,Y2", help="count the objects that cross this line, each way")
    options.add_checkpoint_options(parser, submission=False)


def _line(text: str) -> list[float]:
    try:
        return [float(each) for each in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected four numbers, such as 0,300,640,300, got {text!r}") from None


def run(args: argparse.Namespace, show: options.Show) -> None:
    if bool(args.detections) == bool(args.checkpoint) or bool(args.checkpoint) != bool(args.video):
        raise InputError("Name a checkpoint and a video, or else --detections FILE.")
    if not args.detections and not 0 <= (args.score_thr or 0) <= 1:
        raise InputError(f"--score-thr: expected a number from 0 to 1, got {args.score_thr}.")
    from toolbox.evaluation.table import plain_table

    out = args.out or (None if args.json else "tracks.txt" if args.detections else "tracks")
    last: dict[str, Any] = {"counts": {}}
    for last in with_progress((_of_file if args.detections else _of_video)(args, out), "Frames"):
        if args.json:
            show(json.dumps(last))
    if not args.json:
        sides = last.get("crossings", {})
        rows = [[name, count, *(own.get(name, 0) for own in sides.values())] for name, count in last["counts"].items()]
        show(plain_table([["class", "tracks", *(f"crossed to the {side}" for side in sides)], *rows]))
    if out:
        logger.info("The tracks are in %s", out)


def _of_video(args: argparse.Namespace, out: str | None) -> Iterator[dict[str, Any]]:
    from toolbox.apis.loading import load
    from toolbox.apis.tracking import TrackFolder

    folder = TrackFolder(out, args.video) if out else None
    keep_freed_memory()
    predictor = load(args.checkpoint, args.device, cfg_options=options.checkpoint_overrides(args))
    results = predictor.track(args.video, args.score_thr, args.line)
    return (result.to_dict() for result in (folder.saving(results) if folder else results))


def _of_file(args: argparse.Namespace, out: str | None) -> Iterator[dict[str, Any]]:
    from toolbox import storage
    from toolbox.apis.tracking import text_file
    from toolbox.evaluation.mot import mot_lines, read_mot
    from toolbox.evaluation.writing import detection_rows
    from toolbox.inference.tracking import START, Tracker

    output, lines = text_file(out, args.detections) if out else None, []
    tracker = Tracker(START if args.score_thr is None else args.score_thr, line=args.line)
    for frame, found in enumerate(map(tracker, read_mot(storage.local_file(args.detections, "--detections")))):
        lines.append(mot_lines(frame, found))
        yield {"frame": frame, **tracker.tally(["object"]), "detections": detection_rows(found, ["object"])}
    if not any(lines):
        logger.warning("Nothing scores enough to start a track. --score-thr sets how much that is.")
    if output:
        output.write("".join(lines).encode())
