"""Faster R-CNN that trains in minutes on a CPU."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/two_stage_lite.py",
    "../_base_/datasets/lite.py",
    "../_base_/schedules/lite.py",
]

model = dict(roi_head=dict(branches=dict(bbox=dict(iou_aware=True, loss_bbox=dict(type="IoULoss", loss_weight=5.0)))))
train_cfg = dict(max_iters=400, val_interval=200)
