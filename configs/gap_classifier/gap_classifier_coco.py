"""Five convolutions on the objects of COCO 2017 at 28 x 28: data/coco holds annotations/, train2017/ and val2017/."""

_base_ = "gap_classifier_lite.py"

# At 32 pixels a crop takes at most 3 kB, so the cache holds every object and each image is decoded once.
train_dataloader = dict(dataset=dict(data_root="data/coco", balance_classes=False, max_side=32, cache_mb=2600))
val_dataloader = dict(batch_size=256)

global_batch_size = 256
train_cfg = dict(max_iters=100_000, val_interval=5000)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=1000),
    dict(type="CosineAnnealingLR", begin=1000, eta_min_ratio=0.01),
]
default_hooks = dict(logger=dict(interval=100), checkpoint=dict(interval=5000))
