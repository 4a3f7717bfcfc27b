"""Time the rotated operators on the CPU beside torchvision and, given its interpreter, mmcv.

python tools/benchmarks/operators.py [--peer PYTHON] [--threads N]
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torchvision
from operators_timing import pool_and_backward, timed
from terminaltables import GithubFlavoredMarkdownTable
from torch import Tensor

from toolbox import ops

IMAGE_SIZE = 1024


def objects(count: int) -> Tensor:
    """Boxes of 16 to 256 pixels a side, anywhere in the image, at any angle."""
    sides = 16 * 16 ** torch.rand(count, 2)
    return torch.cat([torch.rand(count, 2) * IMAGE_SIZE, sides, (torch.rand(count, 1) - 0.5) * math.pi], 1)


def anchors() -> Tensor:
    """RetinaNet's 196,416 anchors: five levels, three ratios and three scales."""
    ratios, scales = torch.cartesian_prod(torch.tensor([0.5, 1, 2]), 4 * 2 ** (torch.arange(3) / 3)).T
    shapes = torch.stack([scales / ratios.sqrt(), scales * ratios.sqrt(), torch.zeros(9)], 1)
    levels = []
    for stride in (8, 16, 32, 64, 128):
        steps = torch.arange(0.0, IMAGE_SIZE, stride)
        centres = torch.cartesian_prod(steps, steps).flip(1)
        levels.append(torch.cat([centres.repeat_interleave(9, 0), stride * shapes.repeat(len(centres), 1)], 1))
    return torch.cat(levels)


def clustered(clusters: int, size: int) -> Tensor:
    """What a detector hands to NMS: many noisy copies of each object."""
    boxes = objects(clusters).repeat(size, 1)
    noise = 0.1 * torch.randn_like(boxes)
    boxes[:, :2] += noise[:, :2] * boxes[:, 2:4].amin(1, keepdim=True)
    boxes[:, 2:4] *= noise[:, 2:4].exp()
    boxes[:, 4] += noise[:, 4]
    return boxes


def make_work() -> dict[str, Tensor]:
    torch.manual_seed(0)
    return {
        "objects": objects(100),
        "anchors": anchors(),
        "candidates": clustered(200, 100),
        "scores": torch.randperm(20_000) / 20_000,
        "features": torch.randn(2, 256, IMAGE_SIZE // 8, IMAGE_SIZE // 8),
        "rois": torch.cat([torch.randint(2, (512, 1)), objects(512)], 1),
        "gradient": torch.randn(512, 256, 7, 7),
    }


def run_mmcv(python: str, work: dict[str, Tensor], threads: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "inputs.pt"), Path(folder, "outputs.pt")
        torch.save(work, inputs)
        script = Path(__file__).with_name("operators_mmcv.py")
        subprocess.run([python, script, inputs, outputs, str(threads)], check=True)
        return torch.load(outputs, weights_only=True)


def in_torchvision_form(boxes: Tensor) -> Tensor:
    """Its angles are in degrees, and run the other way."""
    return torch.cat([boxes[:, :4], -boxes[:, 4:].rad2deg()], 1)


def row(work: str, ours: float, peer: str, theirs: float | None) -> list[str]:
    versus = ["not run", ""] if theirs is None else [f"{theirs * 1000:,.0f} ms", f"{theirs / ours:,.1f}x"]
    return [work, f"{ours * 1000:,.1f} ms", peer, *versus]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has mmcv with compiled operators")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    work = make_work()

    iou_time, iou = timed(lambda: ops.box_iou_rotated(work["objects"], work["anchors"]))
    nms_time, kept = timed(lambda: ops.nms_rotated(work["candidates"], work["scores"], 0.5))
    pool_time, pooled = timed(lambda: pool_and_backward(ops.roi_align_rotated, work))
    a, b = in_torchvision_form(work["objects"]), in_torchvision_form(work["anchors"])
    vision_time, vision_iou = timed(lambda: torchvision.ops.box_iou(a, b, fmt="cxcywhr"))
    mmcv = run_mmcv(options.peer, work, options.threads) if options.peer else {}

    rows = [
        ["Work", "toolbox", "Peer", "Peer's time", "Speed-up"],
        row("IoU, 100 x 196,416 boxes", iou_time, "torchvision", vision_time),
        row("NMS, 20,000 clustered boxes at 0.5", nms_time, "mmcv", mmcv.get("nms_time")),
        row(
            "RoIAlign, 512 RoIs x 256 channels, forward and backward",
            pool_time,
            "mmcv",
            mmcv.get("pool_time"),
        ),
    ]
    print(GithubFlavoredMarkdownTable(rows).table, end="\n\n")
    differing = int(((iou - vision_iou).abs() > 1e-3).sum())
    print(f"IoU: {int((iou > 0).sum()):,} pairs overlap; {differing:,} are over 0.001 from torchvision.")
    if not mmcv:
        return 0
    disputed = set(kept.tolist()) ^ set(mmcv["kept"].tolist())
    print(f"NMS: {len(kept):,} boxes kept; mmcv decides otherwise on {len(disputed):,}.")
    forward, backward = (float((x - y).abs().max()) for x, y in zip(pooled, mmcv["pooled"], strict=True))
    print(f"RoIAlign: at most {forward:.1e} from mmcv forward, and {backward:.1e} backward.")
    return 0 if forward <= 1e-4 and backward <= 1e-4 else 1


if __name__ == "__main__":
    sys.exit(main())
