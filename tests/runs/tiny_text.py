"""A recogniser that takes a step in a few milliseconds, with dropout, live batch norm, an EMA and generated text."""

_base_ = "toolbox::crnn/crnn_lite.py"

custom_imports = dict(imports=["runs.probes"])
model = dict(backbone=dict(channels=(4, 8, 8, 8, 16, 16, 32)), neck=dict(hidden_size=16))
train_dataloader = dict(num_workers=0, dataset=dict(generator=dict(lengths=(2, 3), val_size=12)))
val_dataloader = dict(num_workers=0)
global_batch_size = 4
train_cfg = dict(max_iters=8, val_interval=4)
param_scheduler = [dict(type="LinearLR", start_factor=0.1, end=3)]
default_hooks = dict(logger=dict(interval=4), checkpoint=dict(interval=3), visualization=None)
