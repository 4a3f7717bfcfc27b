"""Convolutions with their norms and activations, over mmcv's builders."""

from collections.abc import Callable, Sequence
from typing import Any

from mmcv.cnn import ConvModule, build_norm_layer
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from toolbox.arguments import Spec, place_of
from toolbox.errors import InputError, did_you_mean
from toolbox.ops.winograd import gains_from_winograd, winograd_conv

BATCH_NORM = {"type": "BN"}
RELU = {"type": "ReLU"}
LEAKY_RELU = {"type": "LeakyReLU", "negative_slope": 0.1}
SILU = {"type": "SiLU"}

Conv = Callable[..., nn.Module]
"""`conv_block` with its norm and activation chosen."""

_NORM_KEYS = ("type", "requires_grad", "eps")
_NORMS = {"BN": ("momentum",), "SyncBN": ("momentum",), "GN": ("num_groups",)}
_ACTIVATIONS = {"ReLU": (), "ReLU6": (), "SiLU": (), "GELU": (), "LeakyReLU": ("negative_slope",)}


class Conv2d(nn.Conv2d):
    """torch's, except that a CPU takes a shorter way through wide 3x3 layers."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        usual = self.stride == self.dilation == self.padding == (1, 1) and self.groups == 1
        if usual and self.padding_mode == "zeros" and gains_from_winograd(input, weight):
            return winograd_conv(input, weight, bias)
        return super()._conv_forward(input, weight, bias)


def conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    norm_cfg: Spec | None = None,
    act_cfg: Spec | None = RELU,
    groups: int = 1,
    bias: bool = False,
) -> ConvModule:
    """An mmcv `ConvModule` that keeps the size of the map, apart from its stride.

    Before a norm, the convolution has a bias only with `bias`.
    """
    return ConvModule(
        in_channels,
        out_channels,
        kernel_size,
        stride,
        padding=kernel_size // 2,
        groups=groups,
        conv_cfg={"type": Conv2d},
        bias=bias or "auto",
        norm_cfg=norm_cfg and _checked(norm_cfg, "norm_cfg", _NORMS, _NORM_KEYS),
        act_cfg=act_cfg and _checked(act_cfg, "act_cfg", _ACTIVATIONS, ("type",)),
    )


def norm_layer(norm_cfg: Spec, channels: int) -> nn.Module:
    return build_norm_layer(_checked(norm_cfg, "norm_cfg", _NORMS, _NORM_KEYS), channels)[1]


def conv_then_norm(conv: nn.Conv2d, norm: nn.Module, x: Tensor) -> Tensor:
    """`norm(conv(x))` for a convolution without bias.

    A batch norm with fixed statistics is folded into the weights, which saves a pass over the
    map in each direction and the memory of one activation.
    """
    if not isinstance(norm, _BatchNorm) or norm.training or norm.running_var is None or norm.running_mean is None:
        return norm(conv(x))
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight, bias = conv.weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale
    return conv._conv_forward(x, weight, bias)


def keep_norms_frozen(module: nn.Module) -> None:
    """Stop batch norms from updating their statistics. Call it after every `train()`."""
    for layer in module.modules():
        if isinstance(layer, _BatchNorm):
            layer.eval()


def _checked(spec: Spec, name: str, known: dict[str, Any], common: Sequence[str]) -> dict[str, Any]:
    # mmcv imports whatever dotted name it is given, and a config may come from a stranger's checkpoint.
    place, kind = place_of(spec, name), str(spec.get("type"))
    if kind not in known:
        raise InputError(f"{place}: the type is one of {', '.join(known)}, not {kind!r}.{did_you_mean(kind, known)}")
    allowed = [*common, *known[kind]]
    for key in spec:
        if key not in allowed:
            raise InputError(f"{place}.{key}: {kind} has no argument {key!r}.{did_you_mean(key, allowed)}")
    return dict(spec)
