"""The heads of Faster R-CNN and its rotated kin."""

from collections.abc import Sequence
from typing import Any

from toolbox.convert.mmdet import parts
from toolbox.convert.mmdet.dense_heads import DELTAS, SIGMOID, SMOOTH_L1, Heads
from toolbox.convert.mmdet.options import REQUIRED, Options, lean
from toolbox.registry import FIELD_BRANCHES, HEADS, ROI_EXTRACTORS, SAMPLERS

ROI_DELTAS = DELTAS | {"target_stds": (0.1, 0.1, 0.2, 0.2)}


def two_stage(model: Options) -> Heads:
    rpn, strides, rotated_proposals = _rpn(model.part("rpn_head"))
    roi = model.part("roi_head")
    roi.kind("StandardRoIHead")
    extractor, head = _extractor(roi.part("bbox_roi_extractor")), roi.part("bbox_head")
    head.kind("Shared2FCBBoxHead")
    head.skip("in_channels", "roi_feat_size", "predict_box_type", "reg_decoded_bbox")
    head.expect(with_avg_pool=False, with_cls=True, with_reg=True, norm_cfg=None, conv_cfg=None)
    for key in ("reg_predictor_cfg", "cls_predictor_cfg"):
        head.part(key, {"type": "Linear"}).kind("Linear")
    to_rotated = "DeltaXYWHTRBBoxCoder" if rotated_proposals else "DeltaXYWHTHBBoxCoder"
    coding = parts.delta_coder(head.part("bbox_coder", ROI_DELTAS), to_rotated)
    branch = {
        "bbox_coder": coding.spec,
        **head.carry("reg_class_agnostic"),
        "loss_cls": parts.class_loss(head, {"type": "CrossEntropyLoss"}, sigmoid=False),
        "loss_bbox": parts.loss(head, "loss_bbox", {"type": "SmoothL1Loss"}),
    }
    roi_head = {"type": "StandardRoIHead", "bbox_roi_extractor": extractor, **head.carry("fc_out_channels")}

    training, testing = model.part("train_cfg", training=True), model.part("test_cfg")
    stages, second = {name: training.part(name) for name in ("rpn", "rcnn")}, testing.part("rcnn")
    train_cfg = {name: _stage(stage) for name, stage in stages.items()}
    if proposals := training.part("rpn_proposal"):
        train_cfg["rpn_proposal"] = _proposals(proposals)
    # Their second stage reads neither nms_pre nor min_bbox_size.
    rcnn = parts.selection(second, coding.clips) | {"nms_pre": parts.NO_LIMIT, "min_bbox_size": -1}
    spec = {
        "rpn_head": rpn,
        "roi_head": lean(HEADS, roi_head | {"branches": {"bbox": branch}}),
        "train_cfg": train_cfg,
        "test_cfg": {"rpn": _proposals(testing.part("rpn")), "rcnn": rcnn},
    }
    if mask_head := roi.part("mask_head"):
        stages["rcnn"].skip("mask_size")
        second.expect(mask_thr_binary=0.5)
        sampler = train_cfg["rcnn"].get("sampler", {})
        positives = int(sampler.get("num", 512) * sampler.get("pos_fraction", 0.25))
        own = roi.part("mask_roi_extractor")
        spec["fields"] = {"mask": _mask_branch(mask_head, _extractor(own) if own else extractor, positives)}
    return Heads(spec, coding.rotated, strides, head.take("num_classes", 80, int))


def _mask_branch(head: Options, extractor: dict[str, Any], positives: int) -> dict[str, Any]:
    head.kind("FCNMaskHead")
    head.skip("in_channels", "num_classes", "roi_feat_size")
    head.expect(conv_kernel_size=3, conv_cfg=None, upsample_cfg={"type": "deconv", "scale_factor": 2})
    head.expect(predictor_cfg={"type": "Conv"})
    loss = head.part("loss_mask", training=True)
    loss.expect(type="CrossEntropyLoss", use_mask=True)
    spec = {
        "type": "MaskBranch",
        "roi_extractor": extractor,
        "channels": head.take("conv_out_channels", 256),
        **head.carry(num_convs=4, norm_cfg=None, class_agnostic=False),
        "num_samples": positives,
        "dice_weight": 0,
        "loss_mask": {"type": "CrossEntropyLoss", **loss.carry("loss_weight")},
    }
    return lean(FIELD_BRANCHES, spec)


def _rpn(head: Options) -> tuple[dict[str, Any], Sequence[int], bool]:
    head.kind("RPNHead", "OrientedRPNHead")
    head.skip("in_channels", "reg_decoded_bbox")
    head.expect(num_classes=1, num_convs=1)
    anchors, strides = parts.anchors(head.part("anchor_generator", REQUIRED))
    coding = parts.delta_coder(head.part("bbox_coder", DELTAS), "DeltaXYWHHBBoxCoder", "MidpointOffsetCoder")
    if not (coding.rotated or coding.clips):
        head.cannot("bbox_coder.clip_border", "only True is supported")
    spec = {
        "type": "RPNHead",
        **head.carry(feat_channels=256),
        "anchor_generator": anchors,
        "bbox_coder": coding.spec,
        "loss_cls": parts.class_loss(head, SIGMOID),
        "loss_bbox": parts.loss(head, "loss_bbox", SMOOTH_L1),
    }
    return lean(HEADS, spec), strides, coding.rotated


def _extractor(options: Options) -> dict[str, Any]:
    options.kind("SingleRoIExtractor", "RotatedSingleRoIExtractor")
    options.skip("out_channels")
    layer = options.part("roi_layer")
    if layer.kind("RoIAlign", "RoIAlignRotated") == "RoIAlignRotated" and not layer.take("clockwise", False):
        layer.cannot("clockwise", "only True is supported")
    layer.expect(aligned=True, pool_mode="avg")
    layer.skip("use_torchvision")
    size = layer.take("out_size" if "out_size" in layer.given else "output_size", kind=int | Sequence[int])
    pooling = {
        "output_size": size if isinstance(size, int) else [size],
        "sampling_ratio": layer.take("sample_num" if "sample_num" in layer.given else "sampling_ratio", 0),
    }
    spec = {"type": "SingleRoIExtractor", "roi_layer": pooling, **options.carry("featmap_strides", "finest_scale")}
    return lean(ROI_EXTRACTORS, spec)


def _stage(options: Options) -> dict[str, Any]:
    stage = {"assigner": parts.assigner(options, "MaxIoUAssigner")}
    sampler = options.part("sampler")
    if sampler and sampler.kind("RandomSampler", instead="RandomSampler takes its place"):
        sampler.expect(neg_pos_ub=-1)
        settings = sampler.carry("num", "pos_fraction", "add_gt_as_proposals")
        stage["sampler"] = lean(SAMPLERS, {"type": "RandomSampler", **settings})
    return {key: value for key, value in stage.items() if value}


def _proposals(options: Options) -> dict[str, Any]:
    options.expect(min_bbox_size=0)
    limits = {key: parts.limit(options, key) for key in ("nms_pre", "max_per_img")}
    return limits | {"nms": parts.nms(options)}
