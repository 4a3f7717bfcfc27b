"""Five convolutions on 28 x 28 pixels, from scratch in minutes on a CPU. For a large dataset, raise --iters."""

_base_ = "../_base_/runtime/default.py"

model = dict(type="ImageClassifier", backbone=dict(type="PlainConvNet"), head=dict(type="GAPHead"))

resize = dict(type="Resize", scale=(28, 28), keep_ratio=False)
train_dataloader = dict(
    dataset=dict(
        type="ClassificationDataset",
        balance_classes=True,
        max_side=64,
        pipeline=[
            dict(type="RandomResize", scale=(28, 28), ratio_range=(1.0, 1.15), keep_ratio=False),
            dict(type="RandomCrop", crop_size=(28, 28)),
            dict(type="RandomFlip", prob=0.5),
            dict(
                type="PhotoMetricDistortion",
                brightness_delta=16,
                contrast_range=(0.8, 1.25),
                saturation_range=(0.8, 1.25),
                hue_delta=5,
            ),
        ],
    ),
)
val_dataloader = dict(batch_size=64, dataset=dict(type="ClassificationDataset", pipeline=[resize]))
val_evaluator = dict(type="ClassificationMetric")

global_batch_size = 32
train_cfg = dict(max_iters=300, val_interval=150)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(bias_decay_mult=0, norm_decay_mult=0),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=20),
    dict(type="CosineAnnealingLR", begin=20, eta_min_ratio=0.01),
]
default_hooks = dict(logger=dict(interval=25), checkpoint=dict(interval=100))
