"""What turns the large RTMDet into the tiny one."""

model = dict(
    backbone=dict(deepen_factor=0.167, widen_factor=0.375),
    neck=dict(out_channels=96, num_csp_blocks=1),
    head=dict(exp_on_reg=False),
)
