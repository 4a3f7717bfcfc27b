"""`dfine_lite` for rotated boxes, seen from above."""

_base_ = ["../dfine/dfine_lite.py", "../_base_/datasets/lite_rotated.py"]

model = dict(
    box_type="rotated",
    # The objects are small, so ResNet's last stage is left out, and its time goes to more steps.
    backbone=dict(out_indices=(0, 1, 2)),
    # Attention would see windows in training, and whole images afterwards.
    neck=dict(num_layers=0),
    head=dict(
        num_queries=50,
        num_points=(6, 6),
        num_denoising=16,
        bbox_coder=dict(type="ElongationCoder"),
        loss_cls=dict(_delete_=True, type="MatchabilityAwareLoss"),
    ),
    test_cfg=dict(nms=dict(iou_threshold=0.3)),
)
global_batch_size = 8
train_cfg = dict(max_iters=1400, val_interval=700)
