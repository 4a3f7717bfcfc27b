"""Whole runs: resuming, and torchrun."""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import toolbox
from toolbox.config import load_config
from toolbox.data.synthetic import write_scenes

RESUMED = ("fcos_lite", "faster_rcnn_lite", "rotated_dfine_lite", "dinov2_s", "crnn_lite", "gap_classifier_lite")
STEPS = 4


def heading(device: torch.device) -> list[str]:
    return ["Run", "Outcome"]


def checks(device: torch.device, folder: Path) -> Iterator[tuple[str, Callable[[], list[str]]]]:
    for name in RESUMED:
        yield name, partial(_resume, name, device, folder)
    yield "tools/dist_train.sh", partial(_together, device, folder)


def _small(name: str, folder: Path) -> tuple[Path | None, dict[str, Any]]:
    """Generated data, and options for a short, repeatable run from random weights."""
    config = load_config(name)
    options = {
        "randomness.deterministic": True,
        "log_level": "ERROR",
        "global_batch_size": 2,
        "train_dataloader.num_workers": 1,
        "val_dataloader.num_workers": 0,
        "val_cfg.max_samples": 2,
        "default_hooks.checkpoint.interval": STEPS // 2,
        "default_hooks.visualization": None,
    }
    if "init_cfg" in config["model"]["backbone"]:
        options["model.backbone.init_cfg"] = None
    kind = config["train_dataloader"]["dataset"]["type"]
    if kind == "DetectionDataset":
        resize = [{"type": "Resize", "scale": (192, 192)}]
        options |= {"train_dataloader.dataset.pipeline": resize, "val_dataloader.dataset.pipeline": resize}
    rotated = config["model"].get("box_type") == "rotated"
    scenes = write_scenes(folder / f"scenes_{rotated}", {"train": 8, "val": 2}, rotated=rotated)
    return None if kind == "TextDataset" else scenes, options


def _resume(name: str, device: torch.device, folder: Path) -> list[str]:
    (data, options), whole, broken = _small(name, folder), folder / name, folder / f"{name}_again"
    train = partial(toolbox.train, name, data, iters=STEPS, device=str(device), cfg_options=options)
    train(work_dir=whole)
    broken.mkdir()
    for file in (*whole.glob("*.py"), *whole.glob("status*"), whole / f"iter_{STEPS // 2}.pth"):
        shutil.copy(file, broken)
    train(work_dir=broken, resume=True)
    first, second = (torch.load(each / "last.pth", weights_only=True)["state_dict"] for each in (whole, broken))
    if differing := [key for key in first if not torch.equal(first[key], second[key])]:
        raise AssertionError(f"{len(differing)} tensors differ after resuming, such as {differing[0]}.")
    return ["Resumes bit for bit"]


def _together(device: torch.device, folder: Path) -> list[str]:
    """One process for each GPU. Two that must share a GPU, or the CPU, do so over gloo."""
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    (data, options), count = _small("fcos_lite", folder), max(gpus, 2)
    options |= {"global_batch_size": count, "env_cfg.dist_cfg.backend": (backend := "nccl" if gpus > 1 else "gloo")}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [Path(__file__).parents[1] / "dist_train.sh", "fcos_lite", count, "--data", data, "--iters", STEPS]
    command += ["--work-dir", folder / "together", "--device", "cuda" if gpus else "cpu", "--cfg-options"]
    command += [f"{key}={value!r}" for key, value in options.items()]
    environment = os.environ | {"PYTHON": sys.executable, "PORT": str(port)}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=240)
    if done.returncode or not (folder / "together/last.pth").exists():
        raise AssertionError(done.stderr)
    return [f"{count} processes train over {backend}"]
