"""Check that the operators, the models, resuming and torchrun work on this machine's best device, and time them.

It needs no network and no data.
"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from terminaltables import GithubFlavoredMarkdownTable

import toolbox  # noqa: F401 (it sets up OpenMP, so it comes before torch)
from toolbox.engine.hardware import choose_device
from tools.gpu_check import operators, runs, steps

Check = tuple[str, Callable[[], list[str]]]  # a row's name, and what gives its cells or raises
PARTS = {"operators": operators, "steps": steps, "runs": runs}


def failures_in(heading: list[str], checks: Iterator[Check]) -> int:
    rows, failures = [heading], 0
    for name, check in checks:
        try:
            rows.append([name, *check()])
        except Exception:
            print(f"{name}:\n{traceback.format_exc()}", file=sys.stderr)
            rows.append([name, *["FAILED"] * (len(heading) - 1)])
            failures += 1
    print(GithubFlavoredMarkdownTable(rows).table, end="\n\n", flush=True)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    device, started = choose_device(options.device), time.perf_counter()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(f"{name}, PyTorch {torch.__version__}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        parts = [PARTS[name] for name in options.only]
        failures = sum(failures_in(part.heading(device), part.checks(device, Path(folder))) for part in parts)
    print(f"{failures} failed, in {time.perf_counter() - started:.0f} s.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
