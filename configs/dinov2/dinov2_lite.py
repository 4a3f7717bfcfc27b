"""RTMDet's head, and a second look at each box, on frozen DINOv2 tokens, which a CPU computes once for each image."""

_base_ = ["../_base_/runtime/default.py", "../_base_/schedules/lite.py"]

norm = dict(type="GN", num_groups=8)
resize = dict(type="Resize", scale=(512, 512))

model = dict(
    type="RefinedDetector",
    backbone=dict(
        type="DINOv2",
        frozen=True,
        cache_mb=4096,
        detail_channels=32,
        init_cfg=dict(type="Pretrained", checkpoint="facebook/dinov2-small"),
    ),
    neck=dict(type="SimplePyramid", out_channels=64, num_outs=3),
    head=dict(type="RTMDetHead", stacked_convs=1, norm_cfg=norm, exp_on_reg=True, offset=0.5),
    train_cfg=dict(assigner=dict(type="DynamicSoftLabelAssigner", match_low_quality=True)),
    test_cfg=dict(score_thr=0.02, nms=dict(iou_threshold=0.6)),
)
# Each distinct view of an image costs a pass through the transformer.
train_dataloader = dict(dataset=dict(type="DetectionDataset", pipeline=[resize]))
val_dataloader = dict(dataset=dict(type="DetectionDataset", pipeline=[resize]))

train_cfg = dict(max_iters=1500, val_interval=500)
optim_wrapper = dict(optimizer=dict(type="Muon", lr=4e-3), paramwise_cfg=dict(custom_keys=None))
default_hooks = dict(logger=dict(interval=100), checkpoint=dict(interval=500), visualization=dict(histograms=False))
