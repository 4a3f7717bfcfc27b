"""What `tbx demo` trains: a tiny FCOS from scratch, with nothing to download."""

_base_ = "fcos_lite.py"

resize = dict(type="Resize", scale=(128, 128))

model = dict(
    backbone=dict(base_channels=16, out_indices=(1, 2), frozen_stages=-1, norm_eval=False, init_cfg=None),
    neck=dict(out_channels=32, start_level=0, num_outs=2),
)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            resize,
            dict(type="RandomFlip", prob=0.5),
            dict(type="PhotoMetricDistortion", hue_delta=180),
        ]
    )
)
val_dataloader = dict(batch_size=16, dataset=dict(pipeline=[resize]))

global_batch_size = 16
train_cfg = dict(max_iters=600, val_interval=200)
optim_wrapper = dict(optimizer=dict(lr=4e-3), paramwise_cfg=dict(custom_keys=None))
default_hooks = dict(logger=dict(interval=50), checkpoint=dict(interval=200))
