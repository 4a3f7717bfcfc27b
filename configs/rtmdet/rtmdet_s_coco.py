"""RTMDet-s on COCO, with a narrower range of scales than the larger ones."""

_base_ = ["rtmdet_l_coco.py", "../_base_/models/rtmdet_s.py"]

_base_.train_dataloader.dataset.pipeline[1].ratio_range = (0.5, 2.0)
_base_.train_dataloader.dataset.final_stage.pipeline[0].ratio_range = (0.5, 2.0)
