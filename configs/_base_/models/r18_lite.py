"""ResNet-18 and a narrow pyramid of strides 8 to 64. Its norms are frozen, so any batch size works."""

model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        frozen_stages=1,
        norm_eval=True,
        init_cfg=dict(type="Pretrained", checkpoint="timm/resnet18.a1_in1k"),
    ),
    neck=dict(type="FPN", out_channels=64, start_level=1, num_outs=4, add_extra_convs="on_output"),
)
