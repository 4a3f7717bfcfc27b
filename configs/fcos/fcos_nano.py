"""A first detector in a minute or two on a CPU: `fcos_quick`'s windows, with MobileNetV4 and Muon."""

_base_ = "fcos_quick.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="MobileNetV4",
        init_cfg=dict(type="Pretrained", checkpoint="timm/mobilenetv4_conv_small.e2400_r224_in1k"),
    ),
    neck=dict(start_level=0),
    test_cfg=dict(nms=dict(iou_threshold=0.5)),
)
train_cfg = dict(max_iters=520)
optim_wrapper = dict(
    optimizer=dict(type="Muon", lr=4e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.5)))
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, end=28),
    dict(type="CosineAnnealingLR", begin=28, eta_min_ratio=0.02),
]
