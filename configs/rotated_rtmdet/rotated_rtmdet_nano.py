"""Rotated RTMDet's head on MobileNetV4, for prediction on a small CPU."""

_base_ = ["../rtmdet/rtmdet_nano.py", "../_base_/datasets/lite_rotated.py"]

model = dict(
    box_type="rotated",
    head=dict(
        exp_on_reg=False,
        bbox_coder=dict(type="ElongationCoder"),
        loss_bbox=dict(type="KLDLoss", sqrt=True, loss_weight=3.0),
    ),
    test_cfg=dict(nms=dict(iou_threshold=0.1)),
)
global_batch_size = 10
