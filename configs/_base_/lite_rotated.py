"""What turns a lite recipe into a rotated one, for images seen from above."""

_base_ = "datasets/lite_rotated.py"

model = dict(
    box_type="rotated",
    # The objects are small, so ResNet's last stage is left out, and its time goes to more steps.
    backbone=dict(out_indices=(0, 1, 2)),
    neck=dict(num_outs=3),
    head=dict(
        # Group norm would see windows full of objects in training, and nearly empty images afterwards.
        norm_cfg=None,
        bbox_coder=dict(type="ElongationCoder"),
        loss_bbox=dict(type="KLDLoss", sqrt=True, loss_weight=5.0),
    ),
    test_cfg=dict(nms=dict(iou_threshold=0.1)),
)
global_batch_size = 10
train_cfg = dict(max_iters=800, val_interval=400)
optim_wrapper = dict(optimizer=dict(lr=7e-4), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=2))))
