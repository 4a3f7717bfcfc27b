"""RTMDet-l on COCO: 280 epochs with mosaic and mix-up, then 20 without."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/rtmdet_l.py",
    "../_base_/datasets/coco.py",
    "../_base_/schedules/rtmdet_300e.py",
]

size = (640, 640)
pad = dict(type="Pad", size=size, pad_val=114)
crop_to_pad = [
    dict(type="RandomCrop", crop_size=size),
    dict(type="YOLOXHSVRandomAug"),
    dict(type="RandomFlip", prob=0.5),
    pad,
]

model = dict(
    head=dict(loss_bbox=dict(type="GIoULoss", loss_weight=2.0)),
    test_cfg=dict(score_thr=0.001, nms_pre=30000, nms=dict(iou_threshold=0.65), max_per_img=300, clip_border=True),
)
max_batch_per_device = 32
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="Mosaic", img_scale=size),
            dict(type="RandomResize", scale=(1280, 1280), ratio_range=(0.1, 2.0)),
            *crop_to_pad,
            dict(type="MixUp"),
        ],
        final_stage=dict(
            fraction=20 / 300,
            pipeline=[dict(type="RandomResize", scale=size, ratio_range=(0.1, 2.0)), *crop_to_pad],
        ),
    )
)
val_dataloader = dict(
    batch_size=5,
    dataset=dict(pipeline=[dict(type="Resize", scale=size, interpolation="bilinear"), pad]),
)
