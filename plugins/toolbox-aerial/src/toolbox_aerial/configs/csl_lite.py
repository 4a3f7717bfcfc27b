"""The lite rotated RetinaNet with circular smooth labels, which trains in minutes on a CPU."""

_base_ = "toolbox::rotated_retinanet/rotated_retinanet_lite.py"

model = dict(
    head=dict(
        bbox_coder=dict(_delete_=True, type="CircularSmoothLabelCoder"),
        loss_bbox=dict(_delete_=True, type="CircularSmoothLabelLoss"),
    )
)
custom_hooks = [*_base_.custom_hooks, dict(type="SmallObjectHook")]
