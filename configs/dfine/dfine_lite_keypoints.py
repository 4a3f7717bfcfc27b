"""D-FINE with keypoints."""

_base_ = ["dfine_lite.py", "../_base_/keypoints.py"]
