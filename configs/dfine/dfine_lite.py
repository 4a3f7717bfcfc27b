"""A narrow D-FINE on ResNet-18, for a CPU."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/r18_lite.py",
    "../_base_/datasets/lite.py",
    "../_base_/schedules/lite.py",
]

model = dict(
    type="SingleStageDetector",
    neck=dict(
        _delete_=True,
        type="HybridEncoder",
        start_level=1,
        out_channels=64,
        join="elan",
        depth=1,
        num_heads=4,
        feedforward_channels=256,
    ),
    head=dict(
        type="DFINEHead",
        num_queries=100,
        num_heads=4,
        num_points=(3, 6, 3),
        feedforward_channels=256,
        num_denoising=40,
        # With no time to learn where things are in an image, boxes are relative to boxes.
        bbox_coder=dict(type="DeltaXYWHBBoxCoder"),
        # Among so few queries background needs no fading, which would let a good fit outrank a sure object.
        loss_cls=dict(type="CrossEntropyLoss", loss_weight=2.0),
        loss_bbox=dict(type="L1Loss", loss_weight=1.0),
    ),
    # In so short a run, queries do not quite learn to leave an object to one of them.
    test_cfg=dict(score_thr=0.01, nms=dict(iou_threshold=0.7)),
)
train_cfg = dict(max_iters=720, val_interval=360)
optim_wrapper = dict(
    optimizer=dict(type="Muon", lr=2e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1)))
)
default_hooks = dict(logger=dict(interval=50), checkpoint=dict(interval=200))
