"""FCOS with keypoints."""

_base_ = ["fcos_lite.py", "../_base_/keypoints.py"]
