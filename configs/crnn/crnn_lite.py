"""A narrow CRNN that trains in minutes on a CPU: on your images or, with no --data, on generated strings."""

_base_ = "../_base_/runtime/default.py"

model = dict(
    type="CRNN",
    backbone=dict(type="MiniVGG", channels=(16, 32, 64, 64, 96, 96, 128)),
    neck=dict(type="BiLSTM", hidden_size=96, dropout=0.1),
    head=dict(type="CTCHead", dropout=0.1),
)

train_dataloader = dict(
    dataset=dict(
        type="TextDataset",
        generator=dict(lengths=(4, 6), distortion=0.7),
        pipeline=[
            dict(type="RandomWarp"),
            dict(type="RescaleToHeight", height=32, stretch=(1.0, 1.3)),
            dict(type="RandomDegrade", blur=0.7, noise=0.15, scratch=0.3),
        ],
    ),
)
val_dataloader = dict(
    batch_size=32,
    dataset=dict(type="TextDataset", pipeline=[dict(type="RescaleToHeight", height=32, stretch=1.15)]),
)
val_evaluator = dict(type="TextMetric")

global_batch_size = 16
train_cfg = dict(max_iters=4000, val_interval=500)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.05),
    paramwise_cfg=dict(bias_decay_mult=0, norm_decay_mult=0),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=100),
    dict(type="CosineAnnealingLR", begin=100, eta_min_ratio=0.02),
]
custom_hooks = [dict(type="EMAHook", momentum=0.002)]
default_hooks = dict(logger=dict(interval=100), checkpoint=dict(interval=500))
env_cfg = dict(channels_last=True)
