"""mmcv's side of operators.py, which runs this file in another interpreter: INPUTS OUTPUTS THREADS."""

import sys

import torch
from mmcv.ops import nms_rotated, roi_align_rotated
from operators_timing import pool_and_backward, timed
from torch import Tensor


def roi_align(features: Tensor, rois: Tensor, size: int, scale: float, ratio: int) -> Tensor:
    aligned = clockwise = True  # An autograd function takes no keywords.
    return roi_align_rotated(features, rois, size, scale, ratio, aligned, clockwise)


def main(inputs: str, outputs: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    work = torch.load(inputs, weights_only=True)
    nms_time, (_, kept) = timed(lambda: nms_rotated(work["candidates"], work["scores"], 0.5))
    pool_time, pooled = timed(lambda: pool_and_backward(roi_align, work))
    torch.save({"nms_time": nms_time, "kept": kept, "pool_time": pool_time, "pooled": pooled}, outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
