"""Anchors from the sizes of objects: k-means with 1 - IoU as the distance (Redmon and Farhadi, 2017)."""

import numpy as np

RESTARTS, STEPS = 5, 50


def cluster_sizes(sizes: np.ndarray, count: int) -> np.ndarray:
    """[count, 2] widths and heights that fit `sizes` [M, 2], smallest first. The same sizes give the same result."""
    rng = np.random.default_rng(0)
    attempts = [_settle(sizes, _spread_out(sizes, count, rng)) for _ in range(RESTARTS)]
    best = max(attempts, key=lambda anchors: mean_best_iou(sizes, anchors))
    return best[best.prod(1).argsort(kind="stable")]


def mean_best_iou(sizes: np.ndarray, anchors: np.ndarray) -> float:
    return float(_iou(sizes, anchors).max(1).mean())


def _iou(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """[M, K], for boxes with one centre."""
    shared = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    return shared / (sizes[:, :1] * sizes[:, 1:] + anchors.prod(1) - shared)


def _spread_out(sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The start of k-means++. With too few distinct sizes, some are repeated."""
    chosen = [int(rng.integers(len(sizes)))]
    while len(chosen) < count:
        weights = (1 - _iou(sizes, sizes[chosen]).max(1)) ** 2 + 1e-12
        chosen.append(rng.choice(len(sizes), p=weights / weights.sum()))
    return sizes[chosen]


def _settle(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    for _ in range(STEPS):
        members = _iou(sizes, anchors).argmax(1) == np.arange(len(anchors))[:, None]
        counts = members.sum(1, keepdims=True)
        moved = np.where(counts > 0, (members @ sizes) / counts.clip(min=1), anchors)
        if np.array_equal(moved, anchors):
            break
        anchors = moved
    return anchors
