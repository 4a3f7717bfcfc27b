"""Six times as long, for small datasets."""

_base_ = "aerial_1x.py"

train_cfg = dict(max_epochs=72, val_interval=6)
param_scheduler = [_base_.param_scheduler[0], dict(type="MultiStepLR", milestones=[48, 66], gamma=0.1)]
