"""RT-DETRv2 on ResNet-18-vd: 120 epochs, the last three without strong augmentation."""

_base_ = ["../_base_/runtime/default.py", "../_base_/datasets/coco_stretched.py"]

model = dict(
    type="SingleStageDetector",
    data_preprocessor=dict(mean=(0, 0, 0), std=(255, 255, 255)),
    backbone=dict(
        type="ResNetV1d",
        depth=18,
        out_indices=(1, 2, 3),
        norm_eval=False,
        first_shortcut=True,
        init_cfg=dict(type="Pretrained", checkpoint="timm/resnet18d.ra2_in1k"),
    ),
    neck=dict(type="HybridEncoder", expansion=0.5),
    head=dict(type="RTDETRHead"),
    test_cfg=dict(score_thr=0.001, nms=None),
)

global_batch_size = 16
train_cfg = dict(max_epochs=120, val_interval=5)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4),
    paramwise_cfg=dict(norm_decay_mult=0),
    clip_grad=dict(max_norm=0.1),
)
param_scheduler = [dict(type="LinearLR", start_factor=0.001, end=2000, by_epoch=False)]
custom_hooks = [dict(type="EMAHook", momentum=0.0001)]
