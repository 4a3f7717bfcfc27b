"""Rotated RTMDet that trains in minutes on a CPU."""

_base_ = ["../rtmdet/rtmdet_lite.py", "../_base_/datasets/lite_rotated.py"]

model = dict(
    box_type="rotated",
    # The objects are small, so ResNet's last stage is left out, and its time goes to more steps.
    backbone=dict(out_indices=(0, 1, 2)),
    head=dict(
        exp_on_reg=False,
        bbox_coder=dict(type="ElongationCoder"),
        loss_bbox=dict(type="KLDLoss", sqrt=True, loss_weight=3.0),
    ),
    test_cfg=dict(nms=dict(iou_threshold=0.1)),
)
# A mosaic cuts many of the objects that the windows were placed around, so it is rare.
train_dataloader = dict(
    dataset=dict(pipeline=[*_base_.train_dataloader.dataset.pipeline, dict(type="Mosaic", prob=0.1)])
)
global_batch_size = 10
train_cfg = dict(max_iters=1100, val_interval=550)
