"""The `tbx` command. Each subcommand is a module with `add_arguments` and `run`, and imports torch only in `run`."""

import argparse
import atexit
import gc
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial

from toolbox.cli import (
    compare,
    config,
    data,
    demo,
    eval,
    export,
    import_,
    label,
    list,
    plugin,
    predict,
    profile,
    test,
    track,
    train,
)
from toolbox.errors import InputError, ToolboxError, one_line
from toolbox.logs import logging_to_console, printable
from toolbox.version import __version__

COMMANDS = (
    demo,
    train,
    test,
    predict,
    track,
    label,
    eval,
    compare,
    data,
    import_,
    export,
    profile,
    list,
    config,
    plugin,
)

# Otherwise Python ends by searching all of torch's objects for cycles, which takes about a second.
atexit.register(gc.freeze)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tbx", description="Train, score and run detectors, text recognisers and classifiers."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2].rstrip("_"), help=module.__doc__, description=module.__doc__
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status: 0 on success, 2 for bad input, 1 otherwise."""
    args = build_parser().parse_args(argv)
    # Results alone go to standard output, whatever a library, a config or a hook prints.
    show = partial(print, file=sys.stdout, flush=True)
    report_thread, threading.excepthook = threading.excepthook, _ignore_disk_errors
    try:
        with logging_to_console(), redirect_stdout(sys.stderr):
            return args.run(args, show) or 0
    except BrokenPipeError:  # such as `tbx predict --json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail("Interrupted.", 1)
    except ToolboxError as error:
        return _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        return _fail(f"{error.filename}: {one_line(error)}." if error.filename else f"{one_line(error)}.", 1)
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":
            raise
        return _fail("The GPU ran out of memory. Set `--cfg-options max_batch_per_device=N` to accumulate.", 1)
    finally:
        threading.excepthook = report_thread


def _fail(message: str, status: int) -> int:
    if os.environ.get("TOOLBOX_TRACEBACK"):
        traceback.print_exc()
    print(f"error: {printable(message)}", file=sys.stderr)
    return status


def _ignore_disk_errors(failure: threading.ExceptHookArgs) -> None:
    # TensorBoard's writer dies on a full disk, which the main thread then reports in a line.
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)
