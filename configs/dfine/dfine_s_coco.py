"""D-FINE-S: 132 epochs, the last 12 without strong augmentation."""

_base_ = ["../_base_/runtime/default.py", "../_base_/models/dfine_s.py", "../_base_/datasets/coco_stretched.py"]

global_batch_size = 32
train_cfg = dict(max_epochs=132, val_interval=6)
train_dataloader = dict(dataset=dict(final_stage=dict(fraction=12 / 132)))
