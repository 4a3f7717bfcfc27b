"""R2CNN R101 on DOTA 1.0, with the paper's three pool sizes and DetectionTeamUCAS's loss weights."""

_base_ = "../_base_/two_stage_dota.py"

losses = dict(
    loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=False, loss_weight=2.0),
    loss_bbox=dict(type="SmoothL1Loss", loss_weight=4.0),
)
model = dict(
    backbone=dict(depth=101, init_cfg=dict(checkpoint="timm/resnet101.tv_in1k")),
    rpn_head=dict(loss_cls=dict(loss_weight=2.0), loss_bbox=dict(loss_weight=1 / 7)),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(output_size=[(7, 7), (11, 3), (3, 11)])),
        branches=dict(
            rotated=dict(bbox_coder=dict(type="DeltaXYWHTRBBoxCoder", target_stds=(0.1, 0.1, 0.2, 0.2, 0.2)), **losses),
            horizontal=dict(bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=(0.1, 0.1, 0.2, 0.2)), **losses),
        ),
    ),
    test_cfg=dict(branches=dict(horizontal=dict(nms=dict(iou_threshold=0.5)))),
)
custom_hooks = [dict(type="EMAHook", momentum=0.0001)]
