"""Necks are given the backbone's `in_channels` and `in_strides`, and expose `out_channels` and `strides`."""

from toolbox.models.necks.bilstm import BiLSTM
from toolbox.models.necks.channel_mapper import ChannelMapper
from toolbox.models.necks.fpn import FPN
from toolbox.models.necks.hybrid import HybridEncoder
from toolbox.models.necks.pafpn import CSPNeXtPAFPN
from toolbox.models.necks.simple_pyramid import SimplePyramid
from toolbox.models.necks.yolo import YOLOV3Neck, YOLOV3TinyNeck

__all__ = [
    "FPN",
    "BiLSTM",
    "CSPNeXtPAFPN",
    "ChannelMapper",
    "HybridEncoder",
    "SimplePyramid",
    "YOLOV3Neck",
    "YOLOV3TinyNeck",
]
