"""Kernels for the CPU, compiled by numba on first use."""

from toolbox.ops.backends.cpu.overlap import pairwise_rotated_iou, rotated_survivors
from toolbox.ops.backends.cpu.pooling import pool_rotated

__all__ = ["pairwise_rotated_iou", "pool_rotated", "rotated_survivors"]
