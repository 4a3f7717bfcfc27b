"""Show where a training step spends its time and memory."""

import argparse
import json
from collections.abc import Mapping
from typing import Any

from toolbox.cli import options
from toolbox.config import parse_overrides

NETWORK = "Use smaller images, a smaller backbone or more frozen_stages. On a GPU, try compile=True."
PHASES = {
    "data": ("data wait", "Raise train_dataloader.num_workers, or shrink or tile very large images beforehand."),
    "forward": ("forward", NETWORK),
    "loss": ("assignment and loss", "Use fewer anchors or proposals, or crops that hold fewer objects."),
    "backward": ("backward", NETWORK),
    "optimizer": ("optimizer", "Raise --batch-size, so that a step does more work for each update."),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    add = parser.add_argument
    add("--data", metavar="PATH", help="default: the config's, or generated scenes if it names none")
    add("--train-split", metavar="NAME", help="default: train")
    add("--objects", type=options.positive, metavar="N", help="use generated scenes with so many objects each")
    add("--iters", type=options.positive, default=10, metavar="N", help="steps to time (default: 10)")
    add("--batch-size", type=options.positive, metavar="N", help="images per optimizer step")
    options.add_device(parser)
    options.add_json(parser)
    options.add_cfg_options(parser)


def run(args: argparse.Namespace, show: options.Show) -> None:
    from toolbox.apis.profiling import profile

    settings = {name: value for name, value in vars(args).items() if name not in ("run", "json")}
    settings["cfg_options"] = parse_overrides(args.cfg_options)
    result = profile(**settings)
    show(json.dumps(result) if args.json else _text(result))


def _text(result: Mapping[str, Any]) -> str:
    step, (name, advice) = result["step_seconds"], PHASES[result["bottleneck"]]
    lines = [f"A step of {result['images']} images on {result['device']}: {result['images'] / step:.1f} images/s", ""]
    for phase, seconds in result["phase_seconds"].items():
        bar = "#" * round(40 * seconds / step)
        lines.append(f"{PHASES[phase][0]:<20}{1000 * seconds:>9,.0f} ms{seconds / step:>7.1%}  {bar}".rstrip())
    lines += [f"{'step':<20}{1000 * step:>9,.0f} ms", ""]
    if result["convolution_share"] is not None:
        lines.append(f"Convolutions and matrix products take {result['convolution_share']:.0%} of the step.")
    lines.append(f"Reading and augmenting a batch takes one core {1000 * result['batch_seconds']:,.0f} ms.")
    if result["objects_per_image"] is not None:
        lines.append(f"After that an image holds {result['objects_per_image']:,.0f} objects on average.")
    if result["peak_memory_bytes"] is not None:
        lines.append(f"Peak memory: {result['peak_memory_bytes'] / 1e6:,.0f} MB.")
    return "\n".join([*lines, f"The bottleneck is {name}. {advice}"])
