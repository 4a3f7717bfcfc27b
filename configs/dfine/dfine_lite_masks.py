"""D-FINE with instance masks."""

_base_ = "dfine_lite.py"

model = dict(fields=dict(mask=dict(type="MaskBranch")))
