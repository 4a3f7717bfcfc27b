"""Small building blocks."""

from toolbox.models.layers.conv import conv_block, conv_then_norm, keep_norms_frozen, norm_layer

__all__ = ["conv_block", "conv_then_norm", "keep_norms_frozen", "norm_layer"]
