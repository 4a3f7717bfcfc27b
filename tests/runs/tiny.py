"""A detector that takes a step in a few milliseconds, with augmentation, an EMA, a warm-up and a decay."""

_base_ = "toolbox::fcos/fcos_lite.py"

custom_imports = dict(imports=["runs.probes"])
model = dict(
    backbone=dict(
        base_channels=8,
        out_indices=(1, 2),
        frozen_stages=-1,
        norm_cfg=dict(type="GN", num_groups=2),
        init_cfg=None,
    ),
    neck=dict(out_channels=16, start_level=0, num_outs=2),
    head=dict(stacked_convs=1, norm_cfg=dict(num_groups=2)),
)
train_dataloader = dict(
    num_workers=0,
    dataset=dict(
        pipeline=[
            dict(type="RandomResize", scale=(80, 64), ratio_range=(0.7, 1.2)),
            dict(type="RandomCrop", crop_size=(80, 64)),
            dict(type="RandomFlip"),
            dict(type="PhotoMetricDistortion"),
        ]
    ),
)
val_dataloader = dict(num_workers=0, batch_size=2, dataset=dict(pipeline=[dict(type="Resize", scale=(80, 64))]))
train_cfg = dict(max_iters=12, val_interval=None)
optim_wrapper = dict(optimizer=dict(lr=5e-3), paramwise_cfg=dict(custom_keys=None))
param_scheduler = [dict(type="LinearLR", start_factor=0.1, end=4), dict(type="MultiStepLR", milestones=[9])]
default_hooks = dict(
    logger=dict(interval=4),
    checkpoint=dict(interval=3),
    visualization=dict(samples=1, histograms=False),
)
