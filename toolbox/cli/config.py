"""Check a config and print it with its bases merged in, or print the one that is fitted to a dataset."""

import argparse

from toolbox.cli import options
from toolbox.config import config_text, load_config, parse_overrides
from toolbox.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_or_fitting(parser)
    options.add_device(parser)
    options.add_cfg_options(parser)


def run(args: argparse.Namespace, show: options.Show) -> None:
    names = ("prefer", "task", "train_split", "val_split", "load_from", "device", "bands")
    fitting = {name: getattr(args, name) for name in names}
    if args.config is None and args.data is not None:
        from toolbox.apis.fitting import fit

        overrides = parse_overrides(args.cfg_options)
        show(fit(args.data, args.time, overrides=overrides, **fitting).read_text("utf-8").rstrip())
        return
    if args.config is None or any([args.data, args.time, *fitting.values()]):
        raise InputError("Name either a config, or --data PATH, with the options that fit one.")
    config = load_config(args.config, parse_overrides(args.cfg_options))
    from toolbox.engine.builder import Builder

    Builder(config).check()
    show(config_text(config).rstrip())
