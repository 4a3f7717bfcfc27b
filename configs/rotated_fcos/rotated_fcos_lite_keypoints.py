"""Rotated FCOS with keypoints, such as each ship's bow. It turns images, and mirrors none."""

_base_ = "rotated_fcos_lite.py"

model = dict(fields=dict(keypoints=dict(type="KeypointBranch")))
steps = _base_.train_dataloader.dataset.pipeline
steps[1].update(prob=0.5, direction="diagonal")
train_dataloader = dict(dataset=dict(pipeline=steps))
