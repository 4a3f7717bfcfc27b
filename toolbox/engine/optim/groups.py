"""`optim_wrapper.paramwise_cfg`: multipliers for some of the parameters."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from toolbox.arguments import Spec, call_with, place_of, require
from toolbox.errors import InputError, did_you_mean

NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


@dataclass(frozen=True)
class Multipliers:
    lr_mult: float = 1.0
    decay_mult: float = 1.0
    grad_mult: float = 1.0

    def __post_init__(self) -> None:
        require(min(self.lr_mult, self.decay_mult, self.grad_mult) >= 0, "a multiplier is 0 or more")

    def __mul__(self, other: "Multipliers") -> "Multipliers":
        return Multipliers(
            self.lr_mult * other.lr_mult, self.decay_mult * other.decay_mult, self.grad_mult * other.grad_mult
        )


class Group(NamedTuple):
    multipliers: Multipliers
    parameters: dict[str, nn.Parameter]


def parameter_groups(
    model: nn.Module,
    bias_lr_mult: float = 1.0,
    bias_decay_mult: float = 1.0,
    bias_grad_mult: float = 1.0,
    norm_lr_mult: float = 1.0,
    norm_decay_mult: float = 1.0,
    norm_grad_mult: float = 1.0,
    custom_keys: Spec | None = None,
) -> list[Group]:
    """The trainable parameters, grouped by the product of every rule that applies to them.

    A custom key applies to the parameters whose names contain it. A norm's bias follows the norm rule alone.
    """
    bias = Multipliers(bias_lr_mult, bias_decay_mult, bias_grad_mult)
    norm = Multipliers(norm_lr_mult, norm_decay_mult, norm_grad_mult)
    place = place_of(custom_keys, "custom_keys")
    custom = {key: call_with(Multipliers, rule, f"{place}.{key}") for key, rule in (custom_keys or {}).items()}
    parameters = dict(model.named_parameters())
    for key in custom:
        if not any(key in name for name in parameters):
            hint = did_you_mean(key, [name for name, _ in model.named_modules()])
            raise InputError(f"{place}: no parameter's name contains {key!r}.{hint}")

    groups: dict[Multipliers, dict[str, nn.Parameter]] = {}
    for name, parameter in parameters.items():
        if parameter.requires_grad:
            layer, _, leaf = name.rpartition(".")
            is_norm = isinstance(model.get_submodule(layer), NORMS)
            multipliers = norm if is_norm else bias if leaf == "bias" else Multipliers()
            for key, rule in custom.items():
                multipliers = multipliers * rule if key in name else multipliers
            groups.setdefault(multipliers, {})[name] = parameter
    require(groups, "the model has no trainable parameter")
    return [Group(*group) for group in groups.items()]
