"""Convolutions with their norms and activations, under the parameter names that MMDetection gives them."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from toolbox.arguments import Spec, place_of, require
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


class ConvBlock(nn.Module):
    """`conv`, then a norm, stored as `bn` or `gn`, then `activate`. The last two may be None."""

    folds_norms = True

    def __init__(self, conv: nn.Conv2d, norm: nn.Module | None, activate: nn.Module | None) -> None:
        super().__init__()
        self.conv, self.in_channels, self.out_channels = conv, conv.in_channels, conv.out_channels
        self._norm_name = "gn" if isinstance(norm, nn.GroupNorm) else "bn"
        setattr(self, self._norm_name, norm)
        self.activate = activate

    @property
    def norm(self) -> nn.Module | None:
        return getattr(self, self._norm_name)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x) if self.norm is None else conv_then_norm(self.conv, self.norm, x)
        return x if self.activate is None else self.activate(x)


def conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    norm_cfg: Spec | None = None,
    act_cfg: Spec | None = RELU,
    groups: int = 1,
    bias: bool = False,
) -> ConvBlock:
    """A block that keeps the size of the map, apart from its stride, with He's initial weights.

    Before a norm, the convolution has a bias only with `bias`.
    """
    norm = norm_layer(norm_cfg, out_channels) if norm_cfg else None
    activate = _activation(act_cfg) if act_cfg else None
    conv = Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, 1, groups, bias or norm is None)
    nn.init.kaiming_normal_(conv.weight, getattr(activate, "negative_slope", 0), "fan_out")
    if conv.bias is not None:
        nn.init.zeros_(conv.bias)
    return ConvBlock(conv, norm, activate)


def norm_layer(norm_cfg: Spec, channels: int) -> nn.Module:
    arguments = _checked(norm_cfg, "norm_cfg", _NORMS, _NORM_KEYS)
    kind, learns = arguments.pop("type"), arguments.pop("requires_grad", True)
    if kind == "GN":
        require("num_groups" in arguments, "a norm of type GN needs num_groups")
        return nn.GroupNorm(num_channels=channels, **arguments).requires_grad_(learns)
    return (nn.BatchNorm2d if kind == "BN" else nn.SyncBatchNorm)(channels, **arguments).requires_grad_(learns)


def _activation(act_cfg: Spec) -> nn.Module:
    arguments = _checked(act_cfg, "act_cfg", _ACTIVATIONS, ("type",))
    kind = arguments.pop("type")
    return nn.GELU() if kind == "GELU" else getattr(nn, kind)(inplace=True, **arguments)


def conv_then_norm(conv: nn.Conv2d, norm: nn.Module, x: Tensor) -> Tensor:
    """`norm(conv(x))`.

    A batch norm with fixed statistics is folded into the weights, which saves a pass over the
    map in each direction and the memory of one activation.
    """
    if not isinstance(norm, _BatchNorm) or norm.training or norm.running_var is None or norm.running_mean is None:
        return norm(conv(x))
    mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight, bias = conv.weight * scale.view(-1, 1, 1, 1), norm.bias - mean * scale
    return conv._conv_forward(x, weight, bias)


def keep_norms_frozen(module: nn.Module) -> None:
    """Stop batch norms from updating their statistics. Call it after every `train()`."""
    for layer in module.modules():
        if isinstance(layer, _BatchNorm):
            layer.eval()


def _checked(spec: Spec, name: str, known: dict[str, Any], common: Sequence[str]) -> dict[str, Any]:
    place, kind = place_of(spec, name), str(spec.get("type"))
    if kind not in known:
        raise InputError(f"{place}: the type is one of {', '.join(known)}, not {kind!r}.{did_you_mean(kind, known)}")
    allowed = [*common, *known[kind]]
    for key in spec:
        if key not in allowed:
            raise InputError(f"{place}.{key}: {kind} has no argument {key!r}.{did_you_mean(key, allowed)}")
    return dict(spec)
