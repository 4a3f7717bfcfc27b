"""Oriented R-CNN R50 on DOTA 1.0, 1x."""

_base_ = "../_base_/two_stage_dota.py"

model = dict(
    rpn_head=dict(bbox_coder=dict(type="MidpointOffsetCoder")),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(sampling_ratio=2)),
        branches=dict(
            bbox=dict(
                bbox_coder=dict(type="DeltaXYWHTRBBoxCoder", target_stds=(0.1, 0.1, 0.2, 0.2, 0.1)),
                reg_class_agnostic=True,
                loss_bbox=dict(type="SmoothL1Loss"),
            )
        ),
    ),
    train_cfg=dict(rpn_proposal=dict(nms=dict(iou_threshold=0.8))),
    test_cfg=dict(rpn=dict(nms=dict(iou_threshold=0.8))),
)
optim_wrapper = dict(optimizer=dict(lr=0.005))
