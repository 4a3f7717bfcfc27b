"""FCOS that trains in minutes on a CPU."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/r18_lite.py",
    "../_base_/datasets/lite.py",
    "../_base_/schedules/lite.py",
]

model = dict(
    type="FCOS",
    head=dict(
        type="FCOSHead",
        stacked_convs=2,
        norm_cfg=dict(type="GN", num_groups=8),
        loss_cls=dict(type="FocalLoss"),
        loss_bbox=dict(type="GIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(assigner=dict(type="FCOSAssigner", match_low_quality=True)),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)
