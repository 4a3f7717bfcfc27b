"""D-FINE-S, with its optimizer."""

model = dict(
    type="SingleStageDetector",
    backbone=dict(
        type="HGNetV2",
        out_indices=(1, 2, 3),
        init_cfg=dict(type="Pretrained", checkpoint="timm/hgnetv2_b0.ssld_stage1_in22k_in1k"),
    ),
    data_preprocessor=dict(mean=(0, 0, 0), std=(255, 255, 255)),
    neck=dict(type="HybridEncoder", join="elan", expansion=0.5, depth=1),
    head=dict(type="DFINEHead", num_points=(3, 6, 3)),
    test_cfg=dict(score_thr=0.001, nms=None),
)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-4, weight_decay=1e-4),
    paramwise_cfg=dict(bias_decay_mult=0, norm_decay_mult=0, custom_keys=dict(backbone=dict(lr_mult=0.5))),
    clip_grad=dict(max_norm=0.1),
)
param_scheduler = [dict(type="LinearLR", start_factor=0.001, end=500, by_epoch=False)]
custom_hooks = [dict(type="EMAHook", momentum=0.0001)]
