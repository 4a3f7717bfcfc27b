"""RTMDet-tiny on COCO, with mix-up on half of the images."""

_base_ = ["rtmdet_s_coco.py", "../_base_/models/rtmdet_tiny.py"]

_base_.train_dataloader.dataset.pipeline[-1].prob = 0.5
