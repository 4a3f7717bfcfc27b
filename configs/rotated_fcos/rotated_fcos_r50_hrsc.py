"""Rotated FCOS R50 on HRSC2016, 6x."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/rotated_fcos_r50.py",
    "../_base_/datasets/hrsc.py",
    "../_base_/schedules/aerial_6x.py",
]
