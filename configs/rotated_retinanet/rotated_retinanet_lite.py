"""Rotated RetinaNet that trains in a quarter of an hour on a CPU."""

_base_ = [
    "../retinanet/retinanet_lite.py",
    "../_base_/models/r18_lite_aerial.py",
    "../_base_/datasets/lite_rotated.py",
]

model = dict(
    box_type="rotated",
    head=dict(
        anchor_generator=dict(scales_per_octave=1, ratios=[0.4], angles=[-45, 0, 45, 90]),
        loss_bbox=dict(type="KLDLoss", loss_weight=4.0),
    ),
    train_cfg=dict(assigner=dict(type="ATSSAssigner", topk=24, match_low_quality=True)),
    test_cfg=dict(nms=dict(iou_threshold=0.1)),
)
train_cfg = dict(max_iters=1100, val_interval=550)
