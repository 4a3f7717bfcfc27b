"""The lite GFL with a BiFPN and task-aligned assignment."""

_base_ = "gfl_lite.py"

model = dict(
    neck=dict(_delete_=True, type="BiFPN", out_channels=64, start_level=1, num_outs=4, num_stages=2),
    train_cfg=dict(assigner=dict(_delete_=True, type="TaskAlignedAssigner")),
)
