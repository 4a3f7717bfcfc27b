"""Upright anchors, matched against the rectangle around each object."""

_base_ = "r50_fpn.py"

model = dict(
    type="RetinaNet",
    box_type="rotated",
    head=dict(
        type="RetinaHead",
        anchor_generator=dict(type="AnchorGenerator", ratios=[1 / 5, 1 / 3, 1 / 2, 1, 2, 3, 5]),
        loss_bbox=dict(type="SmoothL1Loss", beta=1 / 9),
    ),
    train_cfg=dict(assigner=dict(type="MaxIoUAssigner", match_enclosing=True)),
    test_cfg=dict(nms_pre=2000, nms=dict(iou_threshold=0.1), max_per_img=2000),
)
