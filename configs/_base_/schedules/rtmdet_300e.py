"""RTMDet's schedule: a flat rate for half of the run, then a cosine down to a twentieth."""

global_batch_size = 256
train_cfg = dict(max_epochs=300, val_interval=10)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=0.004, weight_decay=0.05),
    paramwise_cfg=dict(bias_decay_mult=0, norm_decay_mult=0),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-5, end=1000, by_epoch=False),
    dict(type="CosineAnnealingLR", begin=150, eta_min_ratio=0.05),
]
custom_hooks = [dict(type="EMAHook", momentum=0.0002)]
