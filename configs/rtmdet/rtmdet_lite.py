"""RTMDet's neck, head and training on ResNet-18, for minutes on a CPU."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/r18_lite.py",
    "../_base_/datasets/lite.py",
    "../_base_/schedules/lite.py",
]

mixing = [dict(type="Mosaic", prob=0.3), dict(type="MixUp", prob=0.05)]

model = dict(
    type="RTMDet",
    neck=dict(_delete_=True, type="CSPNeXtPAFPN", start_level=1, out_channels=64, num_csp_blocks=1, expand_ratio=0.25),
    head=dict(type="RTMDetHead", exp_on_reg=True, offset=0.5, loss_cls=dict(type="QualityFocalLoss")),
    train_cfg=dict(assigner=dict(type="DynamicSoftLabelAssigner", match_low_quality=True)),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)
train_dataloader = dict(
    dataset=dict(pipeline=[*_base_.train_dataloader.dataset.pipeline, *mixing], final_stage=dict(fraction=0.25))
)
