"""YOLOv3 with Darknet-53 on COCO, 273 epochs at 320 to 608 pixels, with MMDetection's losses and schedule."""

_base_ = ["../_base_/runtime/default.py", "../_base_/datasets/coco.py"]

model = dict(
    type="YOLOV3",
    data_preprocessor=dict(mean=(0, 0, 0), std=(255, 255, 255)),
    backbone=dict(type="Darknet", depth=53, norm_eval=False),
    neck=dict(type="YOLOV3Neck", out_channels=(512, 256, 128)),
    head=dict(
        type="YOLOV3Head",
        anchor_generator=dict(
            type="YOLOAnchorGenerator",
            base_sizes=[  # None clusters them from your data
                [(116, 90), (156, 198), (373, 326)],
                [(30, 61), (62, 45), (59, 119)],
                [(10, 13), (16, 30), (33, 23)],
            ],
        ),
        # MMDetection's weights are 1, 1, 2 and 2, on sums over 8 images. Our losses are means over the images.
        loss_cls=dict(type="CrossEntropyLoss", loss_weight=8.0),
        loss_conf=dict(type="CrossEntropyLoss", loss_weight=8.0),
        loss_xy=dict(type="CrossEntropyLoss", loss_weight=16.0),
        loss_wh=dict(type="MSELoss", loss_weight=16.0),
    ),
    train_cfg=dict(assigner=dict(type="GridAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5)),
    test_cfg=dict(score_thr=0.005, nms=dict(iou_threshold=0.45)),
)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="RandomResize", scale=(608, 608), ratio_range=(1.0, 1.6)),
            dict(type="RandomCrop", crop_size=(608, 608)),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PhotoMetricDistortion"),
            dict(type="Letterbox", scales=[(side, side) for side in range(320, 609, 32)]),
        ]
    )
)
val_dataloader = dict(batch_size=8, dataset=dict(pipeline=[dict(type="Letterbox", scales=[(608, 608)])]))

global_batch_size = 64
max_batch_per_device = 8  # one device accumulates 8 batches for a step
train_cfg = dict(max_epochs=273, val_interval=7, skip_warmup_when_fine_tuning=True)
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=1e-3, momentum=0.9, weight_decay=5e-4),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=2000, by_epoch=False),
    dict(type="MultiStepLR", milestones=[218, 246], gamma=0.1),
]
default_hooks = dict(checkpoint=dict(save_best="auto"))
custom_hooks = [dict(type="EarlyStoppingHook", patience=10)]
