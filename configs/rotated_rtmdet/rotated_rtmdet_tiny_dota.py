"""RTMDet-R-tiny on DOTA 1.0."""

_base_ = ["rotated_rtmdet_l_dota.py", "../_base_/models/rtmdet_tiny.py"]
