"""What turns the large RTMDet into the small one."""

model = dict(
    backbone=dict(deepen_factor=0.33, widen_factor=0.5),
    neck=dict(out_channels=128, num_csp_blocks=1),
    head=dict(exp_on_reg=False),
)
