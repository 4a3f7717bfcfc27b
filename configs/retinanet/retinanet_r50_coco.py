"""RetinaNet R50 on COCO, 1x."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/r50_fpn.py",
    "../_base_/datasets/coco.py",
    "../_base_/schedules/sgd_1x.py",
]

model = dict(
    type="RetinaNet",
    head=dict(
        type="RetinaHead",
        anchor_generator=dict(type="AnchorGenerator", scales_per_octave=3, ratios=[0.5, 1, 2]),
        loss_cls=dict(type="FocalLoss"),
        loss_bbox=dict(type="L1Loss"),
    ),
    train_cfg=dict(assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4)),
    test_cfg=dict(nms=dict(iou_threshold=0.5)),
)
