"""Mask R-CNN that trains in minutes on a CPU."""

_base_ = "../faster_rcnn/faster_rcnn_lite.py"

model = dict(type="MaskRCNN", fields=dict(mask=dict(type="MaskBranch")))
