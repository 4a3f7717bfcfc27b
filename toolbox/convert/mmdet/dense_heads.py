"""The heads of single-stage detectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from toolbox.convert.mmdet import parts
from toolbox.convert.mmdet.options import REQUIRED, Options, lean
from toolbox.convert.mmdet.trunks import RTMDET_NORM, layers
from toolbox.models.layers import BATCH_NORM, LEAKY_RELU, SILU
from toolbox.registry import ASSIGNERS, HEADS

SIGMOID = {"type": "CrossEntropyLoss", "use_sigmoid": True}
SMOOTH_L1 = {"type": "SmoothL1Loss", "beta": 1 / 9}
DELTAS = {"type": "DeltaXYWHBBoxCoder"}
ROTATED_IOU = {"type": "RotatedIoULoss"}


class Heads(NamedTuple):
    spec: dict[str, Any]  # the model's keys other than the preprocessor, the backbone and the neck
    rotated: bool
    strides: Sequence[int]
    num_classes: int


class _Dense(NamedTuple):
    spec: dict[str, Any]
    coding: parts.Coding
    strides: Sequence[int]
    assigner: dict[str, Any] | None


def single_stage(model: Options, batch_size: int) -> Heads:
    head, training, testing = model.part("bbox_head"), model.part("train_cfg", training=True), model.part("test_cfg")
    kind = head.kind(
        "RetinaHead", "FCOSHead", "RotatedFCOSHead", "YOLOV3Head", "RTMDetSepBNHead", "RotatedRTMDetSepBNHead"
    )
    head.skip("in_channels")
    if sampler := training.part("sampler"):
        sampler.kind("PseudoSampler")
    if kind == "YOLOV3Head":
        dense = _yolo(head, training, testing, batch_size)
    elif kind == "RetinaHead":
        dense = _retina(head, training)
    else:
        dense = (_fcos if "FCOS" in str(kind) else _rtmdet)(head, training, rotated=str(kind).startswith("Rotated"))
    spec = {"head": lean(HEADS, dense.spec)}
    if dense.assigner:
        spec["train_cfg"] = {"assigner": dense.assigner}
    spec["test_cfg"] = parts.selection(testing, dense.coding.clips)
    return Heads(spec, dense.coding.rotated, dense.strides, head.take("num_classes", kind=int))


def _retina(head: Options, training: Options) -> _Dense:
    anchors, strides = parts.anchors(head.part("anchor_generator", REQUIRED))
    coding = parts.delta_coder(head.part("bbox_coder", DELTAS), "DeltaXYWHTRBBoxCoder")
    head.skip("reg_decoded_bbox")  # each of our losses knows what it compares
    spec = {
        "type": "RetinaHead",
        **head.carry("stacked_convs", feat_channels=256),
        **layers(head, None),
        "anchor_generator": anchors,
        "bbox_coder": coding.spec,
        "loss_cls": parts.class_loss(head, SIGMOID),
        "loss_bbox": parts.loss(head, "loss_bbox", SMOOTH_L1),
    }
    return _Dense(spec, coding, strides, parts.assigner(training, "MaxIoUAssigner"))


def _fcos(head: Options, training: Options, rotated: bool) -> _Dense:
    coding = _distances(head, rotated)
    training.skip_rest()  # which their FCOS does not read either
    head.expect(dcn_on_last_conv=False, cls_predictor_cfg=None)
    head.skip("scale_angle", "h_bbox_coder")
    strides = head.strides("strides", (4, 8, 16, 32, 64))
    spec = {
        "type": "FCOSHead",
        **head.carry("stacked_convs", "norm_on_bbox", feat_channels=256, centerness_on_reg=False),
        **layers(head, {"type": "GN", "num_groups": 32}),
        "conv_bias": head.take("conv_bias", "auto") is True,
        "centerness_as_factor": True,
        "loss_cls": parts.class_loss(head, {"type": "FocalLoss", "use_sigmoid": True}),
        "loss_bbox": _box_loss(head, ROTATED_IOU if rotated else {"type": "IoULoss"}),
        "loss_centerness": parts.loss(head, "loss_centerness", SIGMOID),
    }
    usual = ((-1, 64), (64, 128), (128, 256), (256, 512), (512, 1e8))
    ranges = head.numbers("regress_ranges", usual, (-1, 2))
    factor = ranges[0][-1] / strides[0] if len(ranges) > 1 else 8
    edges = [factor * stride for stride in strides[:-1]]
    if [pair[-1] for pair in ranges[:-1]] != edges or [pair[0] for pair in ranges[1:]] != edges:
        head.cannot("regress_ranges", f"each level here takes up to {factor:g} times its stride", training=True)
    sampling = head.carry("center_sample_radius", center_sampling=False)
    return _Dense(spec, coding, strides, lean(ASSIGNERS, {"type": "FCOSAssigner", **sampling, "range_factor": factor}))


def _rtmdet(head: Options, training: Options, rotated: bool) -> _Dense:
    coding, points = _distances(head, rotated), head.part("anchor_generator", REQUIRED)
    points.kind("MlvlPointGenerator")
    head.expect(share_conv=True, use_depthwise=False, scale_angle=False)
    if head.take("with_objectness", True):
        head.cannot("with_objectness", "only False is supported")
    spec = {
        "type": "RTMDetHead",
        **head.carry("pred_kernel_size", "exp_on_reg", feat_channels=256, stacked_convs=4),
        **layers(head, RTMDET_NORM, SILU),
        **points.carry(offset=0.5),
        "loss_cls": parts.class_loss(head, SIGMOID),
        "loss_bbox": _box_loss(head, ROTATED_IOU if rotated else {"type": "GIoULoss"}),
    }
    strides = points.strides("strides")
    return _Dense(spec, coding, strides, parts.assigner(training, "DynamicSoftLabelAssigner"))


def _distances(head: Options, rotated: bool) -> parts.Coding:
    if rotated:
        head.skip("angle_version")
        head.part("angle_coder", {"type": "PseudoAngleCoder"}).kind("PseudoAngleCoder")
    usual = {"type": "DistanceAnglePointCoder" if rotated else "DistancePointBBoxCoder"}
    return parts.distance_coder(head.part("bbox_coder", usual))


def _box_loss(head: Options, default: dict[str, Any]) -> dict[str, Any]:
    head.expect(training=True, loss_angle=None)
    if not head.take("use_hbbox_loss", False):
        return parts.loss(head, "loss_bbox", default)
    head.skip("loss_bbox")
    head.cannot("use_hbbox_loss", "RotatedIoULoss takes the place of separate losses on sides and angle", training=True)
    return default


def _yolo(head: Options, training: Options, testing: Options, batch_size: int) -> _Dense:
    head.part("bbox_coder", {"type": "YOLOBBoxCoder"}).kind("YOLOBBoxCoder")
    anchors = head.part("anchor_generator", REQUIRED)
    anchors.kind("YOLOAnchorGenerator")
    strides = anchors.strides("strides")
    if head.strides("featmap_strides", (32, 16, 8)) != strides:
        head.cannot("featmap_strides", "they differ from the anchors' strides")
    spec = {
        "type": "YOLOV3Head",
        **head.carry("one_hot_smoother", out_channels=(1024, 512, 256)),
        **layers(head, BATCH_NORM, LEAKY_RELU),
        "anchor_generator": {"type": "YOLOAnchorGenerator", "base_sizes": anchors.take("base_sizes")},
        "conf_thr": max(testing.take("conf_thr", 0, float), 0),
        "loss_cls": parts.class_loss(head, SIGMOID, summed_over=batch_size),
        "loss_conf": parts.loss(head, "loss_conf", SIGMOID, batch_size),
        "loss_xy": parts.loss(head, "loss_xy", SIGMOID, batch_size),
        "loss_wh": parts.loss(head, "loss_wh", {"type": "MSELoss"}, batch_size),
    }
    return _Dense(spec, parts.Coding({}, False, False), strides, parts.assigner(training, "GridAssigner"))
