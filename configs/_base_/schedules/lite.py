"""Minutes of fine-tuning on a CPU. For a large dataset, stretch it with --iters."""

global_batch_size = 4
train_cfg = dict(max_iters=640, val_interval=320)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(
        bias_decay_mult=0,
        norm_decay_mult=0,
        # The a1 weights are about ten times the usual size, so they need a high rate. Try 0.1 with other weights.
        custom_keys=dict(backbone=dict(lr_mult=1.5)),
    ),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, end=40),
    dict(type="CosineAnnealingLR", begin=40, eta_min_ratio=0.02),
]
custom_hooks = [dict(type="EMAHook", momentum=0.002)]
default_hooks = dict(logger=dict(interval=25), checkpoint=dict(interval=100))
