"""What the two-stage lite recipes for images seen from above share."""

_base_ = ["runtime/default.py", "models/two_stage_lite.py", "datasets/lite_rotated.py", "schedules/lite.py"]

model = dict(
    box_type="rotated",
    # The objects are small, so ResNet's last stage is left out, and its time goes to more steps.
    backbone=dict(out_indices=(0, 1, 2)),
    neck=dict(num_outs=3),
    rpn_head=dict(anchor_generator=dict(octave_base_scale=2), loss_bbox=dict(loss_weight=20.0)),
    # A training window holds few objects, so few proposals are enough.
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=100, max_per_img=64),
        rcnn=dict(sampler=dict(num=48, pos_fraction=0.35)),
    ),
    test_cfg=dict(rcnn=dict(nms=dict(iou_threshold=0.1))),
)
global_batch_size = 10
train_cfg = dict(max_iters=600, val_interval=300)
