"""D-FINE-S for rotated boxes, on DOTA's tiles. It starts from the horizontal model that COCO trained."""

_base_ = ["../_base_/runtime/default.py", "../_base_/models/dfine_s.py", "../_base_/datasets/dota.py"]

model = dict(box_type="rotated")
load_from = "ustc-community/dfine-small-coco"

global_batch_size = 8
train_cfg = dict(max_epochs=72, val_interval=6)
optim_wrapper = dict(optimizer=dict(lr=1e-4))
