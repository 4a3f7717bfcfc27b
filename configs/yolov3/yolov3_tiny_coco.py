"""YOLOv3-tiny on COCO, with the assignment and the schedule of Darknet's yolov3-tiny.cfg."""

_base_ = "yolov3_d53_coco.py"

model = dict(
    backbone=dict(_delete_=True, type="DarknetTiny", norm_eval=False),
    neck=dict(type="YOLOV3TinyNeck", out_channels=(256, 128)),
    head=dict(
        out_channels=(512, 256),
        anchor_generator=dict(base_sizes=[[(81, 82), (135, 169), (344, 319)], [(10, 14), (23, 27), (37, 58)]]),
        loss_cls=dict(loss_weight=1.0),
        loss_conf=dict(loss_weight=1.0),
        loss_xy=dict(loss_weight=1.0),
        loss_wh=dict(loss_weight=0.5),
    ),
    train_cfg=dict(assigner=dict(match_shapes=True, pos_iou_thr=1, neg_iou_thr=1, ignore_iou_thr=0.7)),
)
val_dataloader = dict(dataset=dict(pipeline=[dict(type="Letterbox", scales=[(416, 416)])]))

max_batch_per_device = 32
train_cfg = dict(max_epochs=None, max_iters=500_200, val_interval=12_500)
optim_wrapper = dict(paramwise_cfg=dict(bias_decay_mult=0, norm_decay_mult=0), clip_grad=None)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, end=1000),
    dict(type="MultiStepLR", milestones=[400_000, 450_000], gamma=0.1),
]
