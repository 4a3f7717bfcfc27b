"""A narrow model of each family, written in MMDetection's dialect. The tests keep the peer's numbers for these."""

from tools.agreement.cases import CLASSES, EVERYTHING, OBJECTS, is_rotated

WIDTH = 16
FAMILIES = (
    "retinanet",
    "fcos",
    "faster_rcnn",
    "yolov3",
    "rtmdet",
    "rotated_retinanet",
    "rotated_fcos",
    "rotated_faster_rcnn",
    "oriented_rcnn",
    "rotated_rtmdet",
)
STRIDES = [8, 16, 32, 64, 128]
SIGMOID = dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True)
FOCAL = dict(type="mmdet.FocalLoss", use_sigmoid=True, gamma=1.5, alpha=0.3)
RESNET = dict(type="mmdet.ResNet", depth=18, base_channels=4)
COLOURS = dict(type="mmdet.DetDataPreprocessor", mean=[120, 110, 100], std=[60, 50, 70], pad_size_divisor=32)


def config(family):
    """The whole config, as a dict of its variables."""
    rotated = is_rotated(family)
    build = _two_stage if "rcnn" in family else globals()[f"_{family.removeprefix('rotated_')}"]
    model = dict(data_preprocessor=COLOURS | dict(bgr_to_rgb="retinanet" in family, boxtype2tensor=not rotated))
    model |= build(family, rotated)
    load = dict(type="mmdet.LoadImageFromFile")
    resize = dict(type="mmdet.Resize", scale=(256, 192), keep_ratio=True)
    data = dict(type="DOTADataset" if rotated else "CocoDataset", metainfo=dict(classes=("a", "b", "c")))
    flip = dict(type="mmdet.RandomFlip", prob=0.5)
    return dict(
        default_scope="mmrotate" if rotated else "mmdet",
        model=model,
        train_dataloader=dict(batch_size=len(OBJECTS), dataset=data | dict(pipeline=[load, resize, flip])),
        test_dataloader=dict(dataset=data | dict(pipeline=[load, resize])),
        train_cfg=dict(type="EpochBasedTrainLoop", max_epochs=2),
        optim_wrapper=dict(optimizer=dict(type="SGD", lr=1e-4)),
    )


def text(variables):
    return "".join(f"{key} = {value!r}\n" for key, value in variables.items())


def _fpn(**options):
    return dict(type="mmdet.FPN", in_channels=[4, 8, 16, 32], out_channels=WIDTH, num_outs=5) | options


def _choice(rotated, **options):
    nms = dict(type="nms_rotated" if rotated else "nms", iou_threshold=0.3)
    return dict(nms_pre=50, min_bbox_size=0, score_thr=0.04, nms=nms, max_per_img=12) | options


def _matching(high, low, measure, **options):
    measure = dict(type=measure) if measure else dict(type="mmdet.BboxOverlaps2D")
    return dict(type="mmdet.MaxIoUAssigner", pos_iou_thr=high, neg_iou_thr=low, iou_calculator=measure, **options)


def _retinanet(family, rotated):
    anchors = dict(type="mmdet.AnchorGenerator", octave_base_scale=3, scales_per_octave=2, ratios=[1.0, 0.5, 3.0])
    coder = dict(type="mmdet.DeltaXYWHBBoxCoder", target_stds=[0.5, 0.5, 1.0, 1.0])
    if rotated:
        anchors |= dict(type="FakeRotatedAnchorGenerator", angle_version="le135")
        coder = dict(type="DeltaXYWHTRBBoxCoder", angle_version="le135", norm_factor=0.5)
    return dict(
        type="mmdet.RetinaNet",
        backbone=RESNET,
        neck=_fpn(start_level=1, add_extra_convs="on_input"),
        bbox_head=dict(
            type="mmdet.RetinaHead",
            num_classes=CLASSES,
            in_channels=WIDTH,
            feat_channels=WIDTH,
            stacked_convs=1,
            anchor_generator=anchors | dict(strides=STRIDES),
            bbox_coder=coder,
            loss_cls=FOCAL,
            loss_bbox=dict(type="mmdet.SmoothL1Loss", beta=0.2),
        ),
        train_cfg=dict(assigner=_matching(0.5, 0.4, rotated and "RBboxOverlaps2D"), allowed_border=-1, pos_weight=-1),
        test_cfg=_choice(rotated),
    )


def _fcos(family, rotated):
    head = dict(type="FCOSHead", conv_bias=True)
    if rotated:
        head = dict(type="RotatedFCOSHead", center_sampling=True, norm_on_bbox=True, centerness_on_reg=True)
    head |= dict(num_classes=CLASSES, in_channels=WIDTH, feat_channels=WIDTH, stacked_convs=1, strides=STRIDES)
    backbone, widths = (
        (RESNET, [4, 8, 16, 32]) if rotated else (RESNET | dict(depth=50, style="caffe"), [16, 32, 64, 128])
    )
    return dict(
        type="mmdet.FCOS",
        backbone=backbone,
        neck=_fpn(in_channels=widths, start_level=1, add_extra_convs="on_output", relu_before_extra_convs=True),
        bbox_head=head | dict(norm_cfg=dict(type="GN", num_groups=2), loss_cls=FOCAL),
        test_cfg=_choice(rotated),
    )


def _yolov3(family, rotated):
    summed = dict(reduction="sum", loss_weight=0.1)
    sizes = [[(90, 60), (60, 110)], [(30, 50), (55, 35)], [(12, 18), (24, 16)]]
    return dict(
        type="YOLOV3",
        backbone=RESNET | dict(out_indices=(1, 2, 3)),
        neck=dict(type="YOLOV3Neck", num_scales=3, in_channels=[32, 16, 8], out_channels=[16, 8, 8]),
        bbox_head=dict(
            type="YOLOV3Head",
            num_classes=CLASSES,
            in_channels=[16, 8, 8],
            out_channels=[16, 16, 8],
            anchor_generator=dict(type="YOLOAnchorGenerator", base_sizes=sizes, strides=[32, 16, 8]),
            **{key: SIGMOID | summed for key in ("loss_cls", "loss_conf", "loss_xy")},
            loss_wh=dict(type="MSELoss", **summed),
        ),
        train_cfg=dict(assigner=dict(type="GridAssigner", pos_iou_thr=0.4, neg_iou_thr=0.4)),
        test_cfg=_choice(rotated, conf_thr=0.3),
    )


def _rtmdet(family, rotated):
    head = dict(type="RTMDetSepBNHead", loss_bbox=dict(type="GIoULoss", loss_weight=2.0))
    if rotated:
        head = dict(
            type="RotatedRTMDetSepBNHead", exp_on_reg=True, loss_bbox=dict(type="RotatedIoULoss", mode="linear")
        )
    measure = dict(type="RBboxOverlaps2D" if rotated else "BboxOverlaps2D")
    assigner = dict(type="mmdet.DynamicSoftLabelAssigner", topk=9, iou_calculator=measure)
    return dict(
        type="mmdet.RTMDet",
        backbone=dict(type="mmdet.CSPNeXt", deepen_factor=0.1, widen_factor=0.125),
        neck=dict(type="mmdet.CSPNeXtPAFPN", in_channels=[32, 64, 128], out_channels=WIDTH, num_csp_blocks=1),
        bbox_head=dict(
            **head,
            num_classes=CLASSES,
            in_channels=WIDTH,
            feat_channels=WIDTH,
            stacked_convs=2,
            with_objectness=False,
            anchor_generator=dict(type="mmdet.MlvlPointGenerator", offset=0, strides=STRIDES[:3]),
            bbox_coder=dict(type="DistanceAnglePointCoder" if rotated else "DistancePointBBoxCoder"),
            loss_cls=dict(type="mmdet.QualityFocalLoss", use_sigmoid=True),
        ),
        train_cfg=dict(assigner=assigner, allowed_border=-1, pos_weight=-1),
        test_cfg=_choice(rotated),
    )


def _two_stage(family, rotated):
    first = dict(type="mmdet.DeltaXYWHBBoxCoder")
    second = dict(type="mmdet.DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2])
    pooling = dict(type="mmdet.SingleRoIExtractor", roi_layer=dict(type="RoIAlign", output_size=3))
    turning = dict(angle_version="le90", edge_swap=True, target_stds=[0.1, 0.1, 0.2, 0.2, 0.1])
    enclosing = second_measure = rotated and "RBbox2HBboxOverlaps2D"
    if family == "rotated_faster_rcnn":
        first = dict(type="DeltaXYWHHBBoxCoder", use_box_type=True)
        second = dict(type="DeltaXYWHTHBBoxCoder", norm_factor=2, **turning)
    elif rotated:
        first, second_measure = dict(type="MidpointOffsetCoder", angle_version="le90"), "RBboxOverlaps2D"
        second = dict(type="DeltaXYWHTRBBoxCoder", proj_xy=True, **turning)
        layer = dict(type="RoIAlignRotated", out_size=3, sample_num=2, clockwise=True)
        pooling = dict(type="RotatedSingleRoIExtractor", roi_layer=layer)
    anchors = dict(type="mmdet.AnchorGenerator", scales=[3, 6], ratios=[0.5, 1.0, 2.0], use_box_type=rotated)
    proposals = dict(nms_pre=40, max_per_img=60, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0)
    sampler = dict(type="mmdet.RandomSampler", **EVERYTHING)
    return dict(
        type="mmdet.FasterRCNN",
        backbone=RESNET,
        neck=_fpn(),
        rpn_head=dict(
            type="OrientedRPNHead" if family == "oriented_rcnn" else "mmdet.RPNHead",
            in_channels=WIDTH,
            feat_channels=WIDTH,
            anchor_generator=anchors | dict(strides=[4, *STRIDES[:4]]),
            bbox_coder=first,
            loss_cls=SIGMOID,
            loss_bbox=dict(type="mmdet.L1Loss"),
        ),
        roi_head=dict(
            type="mmdet.StandardRoIHead",
            bbox_roi_extractor=pooling | dict(out_channels=WIDTH, featmap_strides=[4, 8, 16, 32], finest_scale=24),
            bbox_head=dict(
                type="mmdet.Shared2FCBBoxHead",
                in_channels=WIDTH,
                fc_out_channels=24,
                roi_feat_size=3,
                num_classes=CLASSES,
                predict_box_type="rbox" if rotated else "hbox",
                reg_class_agnostic=rotated,
                bbox_coder=second,
                cls_predictor_cfg=dict(type="mmdet.Linear"),
                reg_predictor_cfg=dict(type="mmdet.Linear"),
                loss_cls=dict(type="mmdet.CrossEntropyLoss"),
                loss_bbox=dict(type="mmdet.SmoothL1Loss"),
            ),
        ),
        train_cfg=dict(
            rpn=dict(
                assigner=_matching(0.6, 0.3, enclosing, min_pos_iou=0.3),
                sampler=sampler | dict(add_gt_as_proposals=False),
                allowed_border=0 if rotated else -1,
                pos_weight=-1,
            ),
            rpn_proposal=proposals,
            rcnn=dict(
                assigner=_matching(0.4, 0.4, second_measure, match_low_quality=False), sampler=sampler, pos_weight=-1
            ),
        ),
        test_cfg=dict(rpn=proposals, rcnn=_choice(rotated)),
    )
