"""Faster R-CNN R50-FPN on COCO, 1x."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/two_stage_r50.py",
    "../_base_/datasets/coco.py",
    "../_base_/schedules/sgd_1x.py",
]

model = dict(
    rpn_head=dict(bbox_coder=dict(type="DeltaXYWHBBoxCoder"), loss_bbox=dict(type="L1Loss")),
    roi_head=dict(
        branches=dict(
            bbox=dict(
                bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=(0.1, 0.1, 0.2, 0.2)),
                loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=False),
                loss_bbox=dict(type="L1Loss"),
            )
        )
    ),
)
optim_wrapper = dict(optimizer=dict(lr=0.02))
