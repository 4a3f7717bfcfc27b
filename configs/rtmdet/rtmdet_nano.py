"""RTMDet's head on MobileNetV4, for prediction on a small CPU."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/datasets/lite.py",
    "../_base_/schedules/lite.py",
]

model = dict(
    type="RTMDet",
    backbone=dict(
        type="MobileNetV4",
        init_cfg=dict(type="Pretrained", checkpoint="timm/mobilenetv4_conv_small.e2400_r224_in1k"),
    ),
    neck=dict(type="FPN", out_channels=48, num_outs=3, norm_cfg=dict(type="BN")),
    head=dict(type="RTMDetHead", stacked_convs=1, exp_on_reg=True, offset=0.5),
    train_cfg=dict(assigner=dict(type="DynamicSoftLabelAssigner", match_low_quality=True)),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)

train_cfg = dict(max_iters=1200, val_interval=400)
optim_wrapper = dict(optimizer=dict(lr=2e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.5))))
