"""Rotated FCOS that trains in a quarter of an hour on a CPU."""

_base_ = ["../fcos/fcos_lite.py", "../_base_/models/r18_lite_aerial.py", "../_base_/datasets/lite_rotated.py"]

model = dict(
    box_type="rotated",
    head=dict(loss_bbox=dict(type="KLDLoss", loss_weight=4.0)),
    test_cfg=dict(nms=dict(iou_threshold=0.1)),
)
train_cfg = dict(max_iters=1100, val_interval=550)
