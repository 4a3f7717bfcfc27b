"""Rotated RetinaNet that trains in minutes on a CPU."""

_base_ = ["../retinanet/retinanet_lite.py", "../_base_/lite_rotated.py"]

# ATSS finds positives for thin objects at any angle, so one square anchor at each place is enough.
model = dict(
    head=dict(anchor_generator=dict(octave_base_scale=4, scales_per_octave=1, ratios=[1])),
    train_cfg=dict(assigner=dict(type="ATSSAssigner", match_low_quality=True)),
)
