"""Necks are given the backbone's `in_channels` and `in_strides`, and expose `out_channels` and `strides`."""

from toolbox.models.necks.bilstm import BiLSTM
from toolbox.models.necks.channel_mapper import ChannelMapper
from toolbox.models.necks.fpn import FPN

__all__ = ["FPN", "BiLSTM", "ChannelMapper"]
