"""Gives MMDetection's tensors our names and layout. That depends on the tensors alone, and on no config."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from toolbox.engine.weights import misfits
from toolbox.errors import InputError, first_few

RENAMED = (
    (r"^bbox_head\.fcos_", "bbox_head.conv_"),  # files from MMDetection 2.0
    (r"^bbox_head\.(cls|reg)_convs\.(\d+)\.(\d+)\.(?:bn|gn)\.", r"head.\1_convs.\3.norms.\2."),
    (r"^bbox_head\.(cls|reg)_convs\.\d+\.(\d+)\.conv\.", r"head.\1_convs.\2.conv."),  # stored once for each level
    (r"^bbox_head\.", "head."),
    (r"^rpn_head\.rpn_conv\.(?=weight|bias)", "rpn_head.rpn_conv.0.conv."),
    (r"^roi_head\.mask_head\.", "fields.mask."),
    (r"^roi_head\.bbox_head\.(?=shared_fcs)", "roi_head."),
    (r"^roi_head\.bbox_head\.", "roi_head.branches.bbox."),
)
# Copies of the config's values, which some releases saved.
FROM_THE_CONFIG = ("data_preprocessor.mean", "data_preprocessor.std")
BRANCH = "roi_head.branches.bbox."


def translate_weights(theirs: Mapping[str, Tensor], source: str) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for name, value in theirs.items():
        # Beside the weights that predict, MMDetection 2's EMA hook kept those that train.
        if name in FROM_THE_CONFIG or name.startswith("ema_"):
            continue
        ours = name
        for pattern, replacement in RENAMED:
            ours = re.sub(pattern, replacement, ours)
        if not torch.equal(weights.setdefault(ours, value), value):
            raise InputError(f"{source}: {name} differs from level to level. Only share_conv=True is supported.")
    try:
        _join_angles(weights)
        _split_branch(weights)
    except (KeyError, RuntimeError, ZeroDivisionError, TypeError) as error:
        raise InputError(f"{source}: the tensors of its head do not fit together ({error}).") from error
    return weights


def _join_angles(weights: dict[str, Tensor]) -> None:
    """The angle is the fifth output of our box layer. A learned scale on it goes into the weights."""
    scale = weights.pop("head.scale_angle.scale", 1)
    for name in [name for name in weights if name.startswith(("head.conv_angle.", "head.rtm_ang."))]:
        sides = name.replace("conv_angle", "conv_reg").replace("rtm_ang", "rtm_reg")
        weights[sides] = torch.cat([weights[sides], weights.pop(name) * scale])


def _split_branch(weights: dict[str, Tensor]) -> None:
    """Background, their last class, gets its own layer. Their box rows go class by class, and ours code by code."""
    for leaf in ("weight", "bias") if f"{BRANCH}fc_cls.weight" in weights else ():
        logits, codes = weights[f"{BRANCH}fc_cls.{leaf}"], weights[f"{BRANCH}fc_reg.{leaf}"]
        classes = len(logits) - 1
        weights[f"{BRANCH}fc_cls.{leaf}"], weights[f"{BRANCH}fc_background.{leaf}"] = logits[:-1], logits[-1:]
        if len(codes) in (4 * classes, 5 * classes):
            weights[f"{BRANCH}fc_reg.{leaf}"] = codes.unflatten(0, (classes, -1)).transpose(0, 1).flatten(0, 1)


def accounted_for(weights: Mapping[str, Tensor], own: Mapping[str, Tensor], source: str) -> dict[str, Tensor]:
    """`weights` in the order of the model's `own`, if they are exactly those. Old files lack the norms' counters."""
    weights = {name: torch.tensor(0) for name in own if name.endswith("num_batches_tracked")} | dict(weights)
    missing, extra, reshaped = misfits(weights, own)
    problems = {"missing": missing, "left over": extra, "of another shape": reshaped}
    if any(problems.values()):
        details = "; ".join(f"{len(names)} {kind}: {first_few(names, 3)}" for kind, names in problems.items() if names)
        raise InputError(f"{source}: its tensors do not fit the config ({details}). Give the config of its own run.")
    return {name: weights[name] for name in own}
