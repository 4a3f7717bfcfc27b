"""Small building blocks."""

from toolbox.models.layers.conv import (
    BATCH_NORM,
    LEAKY_RELU,
    RELU,
    SILU,
    conv_block,
    conv_then_norm,
    keep_norms_frozen,
    norm_layer,
)
from toolbox.models.layers.pooling import SameMaxPool

__all__ = [
    "BATCH_NORM",
    "LEAKY_RELU",
    "RELU",
    "SILU",
    "SameMaxPool",
    "conv_block",
    "conv_then_norm",
    "keep_norms_frozen",
    "norm_layer",
]
