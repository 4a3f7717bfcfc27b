"""Rotated FCOS that trains in minutes on a CPU."""

_base_ = ["../fcos/fcos_lite.py", "../_base_/lite_rotated.py"]
