"""Objects seen from above are small, so ResNet's last stage is left out, and its time goes to more steps."""

model = dict(backbone=dict(out_indices=(0, 1, 2)), neck=dict(num_outs=3))
