"""What turns the large RTMDet into the medium one."""

model = dict(backbone=dict(deepen_factor=0.67, widen_factor=0.75), neck=dict(out_channels=192, num_csp_blocks=2))
