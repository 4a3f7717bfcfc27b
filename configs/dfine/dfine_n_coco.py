"""D-FINE-N: half as wide, and without the finest level. 160 epochs."""

_base_ = "dfine_s_coco.py"

model = dict(
    backbone=dict(out_indices=(2, 3)),
    neck=dict(out_channels=128, expansion=0.34, depth=2, feedforward_channels=512),
    head=dict(num_points=(6, 6), feedforward_channels=512),
)
global_batch_size = 128
train_cfg = dict(max_epochs=160, val_interval=8)
train_dataloader = dict(dataset=dict(final_stage=dict(fraction=12 / 160)))
optim_wrapper = dict(optimizer=dict(lr=8e-4))
