"""A classifier that takes a step in a few milliseconds, with batch norm, dropout and balanced sampling."""

_base_ = "toolbox::gap_classifier/gap_classifier_lite.py"

custom_imports = dict(imports=["runs.probes"])
model = dict(backbone=dict(channels=(8, 16), pool_after=(0,)))
train_dataloader = dict(num_workers=0)
val_dataloader = dict(num_workers=0, batch_size=4)
global_batch_size = 8
train_cfg = dict(max_iters=40, val_interval=None)
optim_wrapper = dict(optimizer=dict(lr=3e-2))
param_scheduler = [dict(type="CosineAnnealingLR")]
default_hooks = dict(visualization=None)
