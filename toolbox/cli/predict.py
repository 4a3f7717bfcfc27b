"""Find objects in images, read their text or classify them, with a checkpoint."""

import argparse
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from toolbox import storage
from toolbox.cli import options
from toolbox.errors import InputError
from toolbox.logs import printable

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CKPT")
    add("inputs", nargs="+", metavar="INPUT", help="images, or folders of them")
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
    from toolbox.apis.prediction import DetectionPredictor, load
    from toolbox.evaluation import dota_image_names, write_dota_submission
    from toolbox.visualization import save_picture

    images = _find_images(args.inputs)
    threshold = 0.05 if args.score_thr is None and args.dota_submission else args.score_thr
    if not 0 <= (threshold or 0) <= 1:
        raise InputError(f"--score-thr: expected a number from 0 to 1, got {threshold}.")
    if args.dota_submission:
        dota_image_names(images)
    out = args.out or (None if args.json or args.dota_submission else "predictions")
    pictures = _picture_names(images, out) if out else {}
    overrides = options.checkpoint_overrides(args)
    predictor = load(args.checkpoint, args.device, then=args.then, margin=args.margin, cfg_options=overrides)
    for flag, value in (("--dota-submission", args.dota_submission), ("--score-thr", args.score_thr)):
        if value is not None and not isinstance(predictor, DetectionPredictor):
            raise InputError(f"{flag} is for detectors, and {args.checkpoint} is {predictor.kind}. Leave it out.")

    done, submitted = 0, {}
    with ExitStack() as stack:
        folder = stack.enter_context(storage.writing_to(out)) if out else None
        lines = folder and stack.enter_context((folder / "predictions.jsonl").open("w", encoding="utf-8"))
        for result in _predict_what_can_be_read(predictor, images, threshold):
            line = json.dumps(result.to_dict())
            show(line if args.json else printable(f"{result.source}: {result}"))
            if folder and lines:
                print(line, file=lines)
                save_picture(folder / pictures[result.source], result.draw())
            if args.dota_submission:
                submitted[result.source] = result.detections
            done += 1
    if out:
        logger.info("Pictures and predictions.jsonl are in %s", out)
    if submitted:
        with storage.writing_to(args.dota_submission) as folder:
            write_dota_submission(folder, list(submitted), predictor.classes, list(submitted.values()))
    return 0 if done == len(images) else 2


def _find_images(inputs: Sequence[str]) -> list[str]:
    from toolbox.data.images import IMAGE_SUFFIXES, find_images

    images = []
    for name in inputs:
        if storage.is_url(name) and Path(name).suffix.lower() not in IMAGE_SUFFIXES:
            keys = storage.with_retries(lambda: storage.list_files(name), name)  # noqa: B023
            found = [f"{name.rstrip('/')}/{key}" for key in sorted(keys) if Path(key).suffix.lower() in IMAGE_SUFFIXES]
        elif storage.is_url(name) or Path(name).is_file():
            found = [name]
        elif Path(name).is_dir():
            found = [str(path) for path in find_images(Path(name))]
        else:
            raise InputError(f"{name}: there is no such file or folder.")
        if not found:
            raise InputError(f"{name}: this folder holds no images.")
        images += found
    return list(dict.fromkeys(images))


def _picture_names(images: Sequence[str], out: str) -> dict[str, str]:
    """A file name for each image's picture, none the same, and none that is an input."""
    inputs = {os.path.realpath(image) for image in images}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for image in images:
        suffix = Path(image).suffix if Path(image).suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
        name, copies = Path(image).stem + suffix, 1
        while name.lower() in taken:
            name = f"{Path(image).stem}_{(copies := copies + 1)}{suffix}"
        if os.path.realpath(Path(out, name)) in inputs or f"{out.rstrip('/')}/{name}" == image:
            raise InputError(f"--out {out}: a picture would replace the input {name}. Choose another folder.")
        taken.add(name.lower())
        names[image] = name
    return names


def _predict_what_can_be_read(predictor: Any, images: Sequence[str], threshold: float | None) -> Iterator[Any]:
    for start in range(0, len(images), predictor.batch_size):
        batch = images[start : start + predictor.batch_size]
        try:
            yield from predictor(batch, threshold)
        except InputError as error:
            if len(batch) == 1:
                logger.error("%s", error)
            for image in batch if len(batch) > 1 else ():
                yield from _predict_what_can_be_read(predictor, [image], threshold)
