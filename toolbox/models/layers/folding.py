"""Batch norms folded into their convolutions, for a model that will only predict."""

from itertools import pairwise

from torch import nn
from torch.nn.utils import fuse_conv_bn_weights


def fold_norms(model: nn.Module) -> None:
    """In a `Sequential`, and in a part with `folds_norms`, where each norm is registered after its convolution."""
    parts = [part for part in model.modules() if type(part) is nn.Sequential or vars(type(part)).get("folds_norms")]
    for part in parts:
        for (_, conv), (name, norm) in pairwise(list(part.named_children())):
            is_plain = isinstance(conv, nn.Conv2d) and type(conv).forward is nn.Conv2d.forward
            if is_plain and type(norm) is nn.BatchNorm2d and norm.running_var is not None:
                statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)  # type: ignore[arg-type]
                setattr(part, name, nn.Identity())
