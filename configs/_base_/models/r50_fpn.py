"""ResNet-50 and a pyramid of strides 8 to 128, as the published single-stage recipes have them."""

model = dict(
    backbone=dict(
        type="ResNet",
        depth=50,
        frozen_stages=1,
        norm_eval=True,
        init_cfg=dict(type="Pretrained", checkpoint="timm/resnet50.tv_in1k"),
    ),
    neck=dict(type="FPN", out_channels=256, start_level=1, num_outs=5, add_extra_convs="on_input"),
)
