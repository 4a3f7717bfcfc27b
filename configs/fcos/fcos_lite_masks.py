"""FCOS with instance masks."""

_base_ = "fcos_lite.py"

model = dict(fields=dict(mask=dict(type="MaskBranch")))
