"""Rotated RetinaNet with circular smooth labels on LSKNet-T, from scratch on 1024-pixel tiles."""

_base_ = "toolbox::rotated_retinanet/rotated_retinanet_r50_dota.py"

model = dict(
    backbone=dict(_delete_=True, type="LSKNet", norm_cfg=dict(type="GN", num_groups=8)),
    head=dict(
        anchor_generator=dict(scales_per_octave=1, ratios=[1]),
        bbox_coder=dict(_delete_=True, type="CircularSmoothLabelCoder", bins=90, radius=3),
        loss_bbox=dict(_delete_=True, type="CircularSmoothLabelLoss"),
    ),
    train_cfg=dict(assigner=dict(_delete_=True, type="ATSSAssigner", match_low_quality=True)),
)
optim_wrapper = dict(
    _delete_=True,
    optimizer=dict(type="AdamW", lr=2e-4, weight_decay=0.05),
    paramwise_cfg=dict(bias_decay_mult=0, norm_decay_mult=0),
    clip_grad=dict(max_norm=35),
)
custom_hooks = [dict(type="EMAHook"), dict(type="SmallObjectHook")]
