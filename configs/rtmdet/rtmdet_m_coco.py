"""RTMDet-m on COCO."""

_base_ = ["rtmdet_l_coco.py", "../_base_/models/rtmdet_m.py"]
