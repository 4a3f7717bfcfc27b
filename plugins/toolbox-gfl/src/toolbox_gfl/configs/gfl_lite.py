"""GFL that trains in minutes on a CPU."""

_base_ = "toolbox::fcos/fcos_lite.py"

model = dict(
    type="SingleStageDetector",
    head=dict(_delete_=True, type="GFLHead", stacked_convs=2, norm_cfg=dict(type="GN", num_groups=8), reg_max=8),
    train_cfg=dict(assigner=dict(_delete_=True, type="ATSSAssigner", match_low_quality=True)),
)
