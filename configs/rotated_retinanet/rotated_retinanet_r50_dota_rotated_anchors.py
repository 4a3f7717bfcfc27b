"""Rotated RetinaNet R50 on DOTA 1.0 with anchors at six angles, and the IoU-smooth-L1 loss."""

_base_ = "rotated_retinanet_r50_dota.py"

model = dict(
    head=dict(
        anchor_generator=dict(ratios=[1 / 3, 1 / 2, 1, 2, 3], angles=[-90, -75, -60, -45, -30, -15]),
        loss_bbox=dict(type="IoUSmoothL1Loss"),
    ),
    train_cfg=dict(assigner=dict(match_enclosing=False)),
)
optim_wrapper = dict(
    paramwise_cfg=dict(
        bias_decay_mult=0, bias_grad_mult=2, custom_keys=dict(neck=dict(grad_mult=3), head=dict(grad_mult=3))
    ),
    clip_grad=dict(type="tensor_norm", max_norm=10),
)
custom_hooks = [dict(type="EMAHook", momentum=0.0001)]
