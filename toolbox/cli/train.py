"""Train a model, from a config or with one that is fitted to the data."""

import argparse
import os

from toolbox.cli import options
from toolbox.config import parse_overrides
from toolbox.engine.interruption import end_with_torchrun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_or_fitting(parser)
    add = parser.add_argument
    add("--work-dir", metavar="DIR", help="a folder or URL for the run (default: work_dirs/CONFIG or work_dirs/DATA)")
    add("--iters", type=options.positive, metavar="N", help="stretch the schedule to this many optimizer steps")
    add("--batch-size", type=options.positive, metavar="N", help="images per optimizer step, over all processes")
    add("--seed", type=int, metavar="N")
    add("--resume", action="store_true", help="continue the run in the work directory, if there is one")
    add("--launcher", choices=["none", "pytorch", "slurm"], help="pytorch under torchrun, slurm under srun")
    options.add_device(parser)
    options.add_cfg_options(parser)


def run(args: argparse.Namespace, show: options.Show) -> None:
    end_with_torchrun()  # before the seconds that importing torch takes
    settings = {name: value for name, value in vars(args).items() if name != "run"}
    settings["cfg_options"] = parse_overrides(args.cfg_options)

    from toolbox.apis import train

    result = train(**settings)
    if args.launcher in (None, "none") or os.environ["RANK"] == "0":
        show(result.table)
        show(f"Checkpoint: {result.checkpoint}\nReport:     {result.work_dir}/report.html")
