"""The DINOv2 recipe with instance masks."""

_base_ = "dinov2_lite.py"

model = dict(fields=dict(mask=dict(type="MaskBranch")))
