"""Rotated RetinaNet R50 with upright anchors on DOTA 1.0, 1x."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/rotated_retinanet_r50.py",
    "../_base_/datasets/dota.py",
    "../_base_/schedules/aerial_1x.py",
]
