"""What the full two-stage recipes for DOTA 1.0 share."""

_base_ = ["runtime/default.py", "models/two_stage_r50.py", "datasets/dota.py", "schedules/aerial_1x.py"]

model = dict(
    box_type="rotated",
    rpn_head=dict(loss_bbox=dict(type="SmoothL1Loss", beta=1 / 9)),
    train_cfg=dict(rpn_proposal=dict(max_per_img=2000)),
    test_cfg=dict(
        rpn=dict(nms_pre=2000, max_per_img=2000),
        rcnn=dict(nms=dict(iou_threshold=0.1), max_per_img=2000),
    ),
)
