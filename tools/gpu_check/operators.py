"""Each operator on the device, against the CPU in float64, and its time beside torchvision's."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor

from toolbox import ops
from toolbox.structures import HORIZONTAL
from tools.gpu_check.timing import milliseconds

SIDE = 1024


def heading(device: torch.device) -> list[str]:
    return ["Operator", "From the CPU's float64", "Time", "torchvision's"]


def checks(device: torch.device, folder: Path) -> Iterator[tuple[str, Callable[[], list[str]]]]:
    torch.manual_seed(0)
    few, many = _boxes(100), _boxes(20_000 if device.type == "cpu" else 200_000)
    crowd = _boxes(100).repeat(50, 1) * (1 + 0.03 * torch.randn(5000, 5))
    upright, scores, labels = HORIZONTAL.convert(crowd), torch.randperm(5000) / 5000, torch.randint(3, (5000,))
    features, rois = torch.randn(2, 64, SIDE // 8, SIDE // 8), torch.cat([torch.randint(2, (512, 1)), _boxes(512)], 1)
    level = rois * torch.tensor([1, 1, 1, 1, 1, 0])

    def compare(ours: Any, theirs: Any, *inputs: Tensor, bound: float = 1e-3) -> list[str]:
        expected = ours(*(each.double() if each.is_floating_point() else each for each in inputs))
        given = [each.to(device) for each in inputs]
        found = ours(*given).cpu()
        if found.is_floating_point():
            gap = float((found - expected).abs().max())
        else:  # indices of kept boxes: one on the threshold may fall either way
            gap = len(set(found.tolist()) ^ set(expected.tolist())) / len(expected)
        if not gap <= bound:
            raise AssertionError(f"It is {gap:.1e} from the CPU's answer, and may be {bound:.0e}.")
        times = [milliseconds(partial(each, *given), device) if each else "" for each in (ours, theirs)]
        return [f"{gap:.0e}", *times]

    cases = {
        f"box_iou, 100 x {len(many):,}": (ops.box_iou, torchvision.ops.box_iou, *map(HORIZONTAL.convert, (few, many))),
        f"box_iou_rotated, 100 x {len(many):,}": (ops.box_iou_rotated, _their_rotated_iou, few, many),
        "box_iou_rotated, aligned, with gradient": (_aligned_iou, None, crowd[:2500], crowd[2500:]),
        "nms, 5,000 boxes": (partial(_kept, ops.nms), _their_nms, upright, scores, labels),
        "nms_rotated, 5,000 boxes": (partial(_kept, ops.nms_rotated), None, crowd, scores, labels),
        "roi_align_rotated, 512 RoIs, with gradient": (partial(_pooled, ops.roi_align_rotated), None, features, rois),
        "The same, upright": (partial(_pooled, ops.roi_align_rotated), _their_pooled, features, level),
        "rbox_to_polygon": (ops.rbox_to_polygon, None, crowd),
        "polygon_to_rbox": (_centres_and_areas, None, ops.rbox_to_polygon(crowd)),
        "canonical_rbox": (lambda boxes: ops.canonical_rbox(boxes)[:, :4], None, crowd),
    }
    for name, case in cases.items():
        yield name, partial(compare, *case, bound=5e-3 if "gradient" in name or "upright" in name else 1e-3)


def _boxes(count: int) -> Tensor:
    sides, angles = 16 * 16 ** torch.rand(count, 2), (torch.rand(count, 1) - 0.5) * math.pi
    return torch.cat([torch.rand(count, 2) * SIDE, sides, angles], 1)


def _their_rotated_iou(*both: Tensor) -> Tensor:
    a, b = (torch.cat([boxes[:, :4], -boxes[:, 4:].rad2deg()], 1) for boxes in both)
    return torchvision.ops.box_iou(a, b, fmt="cxcywhr")


def _aligned_iou(a: Tensor, b: Tensor) -> Tensor:
    a = a.detach().requires_grad_()
    iou = ops.box_iou_rotated(a, b, aligned=True)
    return torch.cat([iou.detach(), torch.autograd.grad(iou.sum(), a)[0].flatten()])


def _kept(nms: Any, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    return nms(boxes, scores, 0.5, labels)


def _their_nms(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    return torchvision.ops.batched_nms(boxes, scores, labels, 0.5)


def _pooled(align: Any, features: Tensor, rois: Tensor) -> Tensor:
    features = features.detach().requires_grad_()
    pooled = align(features, rois, 7, 1 / 8, 2)
    return torch.cat([pooled.detach().flatten(), torch.autograd.grad(pooled.square().sum(), features)[0].flatten()])


def _their_pooled(features: Tensor, rois: Tensor) -> Tensor:
    corners = torch.cat([rois[:, :1], HORIZONTAL.convert(rois[:, 1:])], 1)
    return _pooled(partial(torchvision.ops.roi_align, aligned=True), features, corners)


def _centres_and_areas(polygons: Tensor) -> Tensor:
    """These do not depend on which side comes first."""
    boxes = ops.polygon_to_rbox(polygons)
    return torch.cat([boxes[:, :2], boxes[:, 2:4].prod(1, keepdim=True).sqrt()], 1)
