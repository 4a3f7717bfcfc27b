"""The DINOv2 recipe with keypoints."""

_base_ = "dinov2_lite.py"

model = dict(fields=dict(keypoints=dict(type="KeypointBranch")))
