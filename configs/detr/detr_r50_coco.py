"""DETR on ResNet-50, with its published schedule of 500 epochs. `facebook/detr-resnet-50` is this model."""

_base_ = ["../_base_/runtime/default.py", "../_base_/datasets/coco.py"]

model = dict(
    type="SingleStageDetector",
    data_preprocessor=dict(pad_size_divisor=1),
    backbone=dict(
        type="ResNet",
        depth=50,
        out_indices=(3,),
        frozen_stages=1,
        norm_cfg=dict(type="BN", requires_grad=False),
        init_cfg=dict(type="Pretrained", checkpoint="timm/resnet50.tv_in1k"),
    ),
    head=dict(type="DETRHead"),
    test_cfg=dict(score_thr=0.001, nms=None),
)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="RandomFlip", prob=0.5),
            dict(type="RandomResize", scale=(1000, 600), ratio_range=(0.67, 1.33)),
            dict(type="RandomCrop", crop_size=(800, 600), follow_orientation=True),
            dict(type="RandomChoiceResize", scales=[(1333, side) for side in range(480, 801, 32)]),
        ]
    )
)
# The convolutions see a batch's padding, so an image is predicted alone.
val_dataloader = dict(batch_size=1)

global_batch_size = 64
train_cfg = dict(max_epochs=500, val_interval=10)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))),
    clip_grad=dict(max_norm=0.1),
)
param_scheduler = [dict(type="MultiStepLR", milestones=[400], gamma=0.1)]
