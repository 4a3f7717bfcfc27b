"""What several heads have: anchors, coders, losses, assigners and the choice of detections."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from toolbox.convert.mmdet.options import REQUIRED, Options, lean
from toolbox.registry import ASSIGNERS, CODERS, LOSSES, PRIORS

NO_LIMIT = 100_000
LOSS_KEYS = {
    "FocalLoss": ("gamma", "alpha"),
    "QualityFocalLoss": ("beta",),
    "CrossEntropyLoss": (),
    "L1Loss": (),
    "SmoothL1Loss": ("beta",),
    "MSELoss": (),
    "IoULoss": ("mode",),
    "RotatedIoULoss": ("mode",),
    "GIoULoss": (),
}


class Coding(NamedTuple):
    spec: dict[str, Any]
    rotated: bool
    clips: bool  # whether it brings boxes into the image before NMS


def anchors(options: Options) -> tuple[dict[str, Any], Sequence[int]]:
    """The generator, and the strides that it was given."""
    kind = options.kind("AnchorGenerator", "FakeRotatedAnchorGenerator")
    options.skip("use_box_type")
    options.expect(base_sizes=None, centers=None, scale_major=True)
    spec = {"type": "AnchorGenerator", "ratios": options.take("ratios")}
    keys = "scales", "octave_base_scale", "scales_per_octave", "center_offset"
    spec |= options.carry(*keys, *(["angle_version"] if kind == "FakeRotatedAnchorGenerator" else []))
    spec = {key: value for key, value in spec.items() if value is not None}
    return lean(PRIORS, spec), options.strides("strides")


def delta_coder(options: Options, *others: str) -> Coding:
    kind = options.kind("DeltaXYWHBBoxCoder", *others)
    size = {"MidpointOffsetCoder": 6, "DeltaXYWHTRBBoxCoder": 5, "DeltaXYWHTHBBoxCoder": 5}.get(str(kind), 4)
    options.expect(target_means=[0] * size, add_ctr_clamp=False)
    options.skip("use_box_type", "ctr_clamp")
    stds = list(options.numbers("target_stds", [1.0] * size, (size,)))
    clips = options.take("clip_border", True)
    if size == 4:
        return Coding(lean(CODERS, {"type": "DeltaXYWHBBoxCoder", "target_stds": stds}), False, clips)
    version = options.take("angle_version", "oc")
    if size == 6:
        if version != "le90":  # it decides which way round a proposal's features are pooled
            options.cannot("angle_version", f"{version!r} is not supported, only 'le90'")
        return Coding(lean(CODERS, {"type": kind, "target_stds": stds}), True, False)

    if factor := options.take("norm_factor", None, float | None):
        stds[-1] *= factor * math.pi
    spec: dict[str, Any] = {"type": "DeltaXYWHTRBBoxCoder", "target_stds": stds}
    if not options.take("edge_swap", False):
        spec["angle_version"] = version
    elif version == "oc":
        options.cannot("edge_swap", "with angle_version='oc', targets here may turn the other way", training=True)
    from_rotated = kind == "DeltaXYWHTRBBoxCoder"
    return Coding(lean(CODERS, spec | (options.carry(proj_xy=False) if from_rotated else {})), True, from_rotated)


def distance_coder(options: Options) -> Coding:
    rotated = options.kind("DistancePointBBoxCoder", "DistanceAnglePointCoder") == "DistanceAnglePointCoder"
    options.skip("angle_version", "use_box_type")  # the box is the same however its angle is written
    return Coding({}, rotated, options.take("clip_border", True) and not rotated)


def loss(head: Options, key: str, default: dict[str, Any], summed_over: int = 0) -> dict[str, Any]:
    """`default` is theirs. YOLO's are `summed_over` so many images."""
    options = head.part(key, default, training=True)
    spec: dict[str, Any] = {"type": options.name()}
    weight = options.take("loss_weight", 1.0, float)
    if spec["type"].startswith("GDLoss"):
        options.skip_rest()
        options.cannot(
            "type", f"{spec['type']} becomes KLDLoss, which weights and scales the divergence in its own way"
        )
        return lean(LOSSES, {"type": "KLDLoss", "loss_weight": weight})
    stand_in = _stand_in(spec["type"], key, default, summed_over)
    if not options.kind(*LOSS_KEYS, instead=f"{stand_in} takes its place"):
        return lean(LOSSES, {"type": stand_in, "loss_weight": weight * (summed_over or 1)})
    options.skip("eps", "use_sigmoid")
    options.expect(activated=False, use_mask=False, class_weight=None, linear=False)
    if (reduction := options.take("reduction", "mean")) != ("sum" if summed_over else "mean"):
        options.cannot("reduction", f"{reduction!r} is not supported, so this loss has another scale")
    spec |= options.carry(*LOSS_KEYS[spec["type"]]) | {"loss_weight": weight * (summed_over or 1)}
    return lean(LOSSES, spec)


def _stand_in(missing: str, key: str, default: dict[str, Any], summed_over: int) -> str:
    """The nearest loss to one that we lack."""
    if key == "loss_bbox" and "IoU" in missing and "IoU" not in default["type"]:
        return "IoULoss"
    # Over every prior of an image, a plain cross-entropy would learn only background.
    dense = key == "loss_cls" and default.get("use_sigmoid") and not summed_over
    return "FocalLoss" if dense else default["type"]


def class_loss(head: Options, default: dict[str, Any], sigmoid: bool = True, summed_over: int = 0) -> dict[str, Any]:
    """Whether it uses sigmoids also decides what the head's outputs mean."""
    given = head.take("loss_cls", default, dict)
    if given.get("use_sigmoid", False) != sigmoid:
        head.cannot("loss_cls.use_sigmoid", f"this head supports only {sigmoid}")
    spec = loss(head, "loss_cls", default, summed_over)
    return spec if sigmoid else spec | {"use_sigmoid": False}


def assigner(stage: Options, kind: str) -> dict[str, Any] | None:
    """`stage` is a `train_cfg`. Only the assigner that usually goes with the head is carried over."""
    stage.skip("debug")
    stage.expect(pos_weight=-1)
    options = stage.part("assigner")
    border = stage.carry("allowed_border")
    if not options or not options.kind(kind, instead=f"{kind} takes its place"):
        return None
    measure = options.part("iou_calculator", {"type": "BboxOverlaps2D"})
    enclosing = "FakeRBboxOverlaps2D", "RBbox2HBboxOverlaps2D"
    by_enclosing = measure.kind("BboxOverlaps2D", "RBboxOverlaps2D", *enclosing) in enclosing
    options.skip("gpu_assign_thr")
    options.expect(ignore_iof_thr=-1, gt_max_assign_all=True)
    spec = {"type": kind} | border
    if kind == "DynamicSoftLabelAssigner":
        spec |= options.carry("topk", "iou_weight", "soft_center_radius")
    elif kind == "GridAssigner":
        spec = {"type": kind, **options.carry("pos_iou_thr", "neg_iou_thr", "min_pos_iou"), "share_cells": True}
    else:
        spec |= options.carry("pos_iou_thr", "neg_iou_thr", "min_pos_iou", "match_low_quality")
        spec["match_enclosing"] = by_enclosing
    if isinstance(spec.get("neg_iou_thr"), list | tuple):
        options.cannot("neg_iou_thr", "a range is not supported, so its upper end is used")
        spec["neg_iou_thr"] = options.numbers("neg_iou_thr", None, (2,))[1]
    return lean(ASSIGNERS, spec)


def nms(options: Options) -> dict[str, Any]:
    settings = options.part("nms", REQUIRED)
    if "type" in settings.given:
        settings.kind("nms", "nms_rotated")
    settings.skip("split_thr")
    settings.expect(class_agnostic=False)
    return {"iou_threshold": settings.take("iou_thr" if "iou_thr" in settings.given else "iou_threshold")}


def limit(options: Options, key: str) -> int:
    value = options.take(key, -1, int)
    return value if value > 0 else NO_LIMIT


def selection(options: Options, clips: bool) -> dict[str, Any]:
    spec = {"score_thr": options.take("score_thr", 0), "nms_pre": limit(options, "nms_pre"), "nms": nms(options)}
    spec["max_per_img"] = limit(options, "max_per_img")
    if smallest := options.take("min_bbox_size", -1):
        spec["min_bbox_size"] = smallest
    return spec | ({"clip_border": True} if clips else {})
