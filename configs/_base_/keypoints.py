"""What gives a lite recipe keypoints. It mirrors nothing, since only some labels say which points would swap."""

_base_ = "datasets/lite.py"

model = dict(fields=dict(keypoints=dict(type="KeypointBranch")))
steps = _base_.train_dataloader.dataset.pipeline
train_dataloader = dict(dataset=dict(pipeline=[step for step in steps if step["type"] != "RandomFlip"]))
