"""The batch, the length of the run, the optimizer, the schedulers and the hooks."""

import re
from typing import Any

from toolbox.convert.mmdet.options import REQUIRED, Options
from toolbox.convert.mmdet.pipelines import pipeline
from toolbox.engine.optim.schedule import LENGTHS

SCHEDULERS = ("LinearLR", "ConstantLR", "StepLR", "MultiStepLR", "ExponentialLR", "CosineAnnealingLR")
MULTIPLIERS = ("bias_lr_mult", "bias_decay_mult", "norm_decay_mult")


def schedule(config: Options, batch_size: int, repeats: int, file_name: str) -> dict[str, Any]:
    """An epoch of theirs is `repeats` of ours, and their iterations count accumulated batches."""
    wrapper = config.part("optim_wrapper", training=True)
    accumulated = max(wrapper.take("accumulative_counts", 1, int), 1)

    def length(value: Any, by_epoch: bool) -> Any:
        if isinstance(value, list | tuple):
            return [length(each, by_epoch) for each in value]
        if not isinstance(value, int | float):
            return value  # it is refused by name when the config is checked
        return value * repeats if by_epoch else -(-value // accumulated)

    loop = config.part("train_cfg", training=True)
    loop.skip("type", "by_epoch")
    in_epochs = bool(loop.given.get("max_epochs"))
    lengths = loop.carry("max_epochs" if in_epochs else "max_iters", val_interval=1 if in_epochs else 1000)
    schedulers = []
    for scheduler in config.parts("param_scheduler", training=True):
        if kind := scheduler.kind(*SCHEDULERS):
            scheduler.skip("convert_to_iter_based", "verbose")
            by_epoch = scheduler.take("by_epoch", True)
            spans = {key: length(value, by_epoch) for key, value in scheduler.carry(*LENGTHS).items()}
            schedulers.append({"type": kind, **spans, **scheduler.carry(*scheduler.unread), "by_epoch": by_epoch})

    settings = {
        "global_batch_size": batch_size * accumulated * _devices(config, batch_size * accumulated, file_name),
        "max_batch_per_device": batch_size,
        "train_cfg": {key: length(value, in_epochs) for key, value in lengths.items()},
        "optim_wrapper": _optimizer(wrapper),
        "param_scheduler": schedulers,
    }
    if seed := config.part("randomness", training=True).carry("seed", "deterministic"):
        settings["randomness"] = seed
    return settings


def _devices(config: Options, batch_size: int, file_name: str) -> int:
    """A config does not say how many GPUs it ran on, except by its name or its rule for scaling the rate."""
    scaling = config.part("auto_scale_lr", training=True)
    meant = scaling.take("base_batch_size", None, int | None)
    if scaling.take("enable", False) and meant:
        return max(meant // batch_size, 1)
    if named := re.search(r"(\d+)xb\d+", file_name):
        return int(named[1])
    if meant not in (None, batch_size):
        scaling.cannot(
            "base_batch_size",
            f"the learning rate may be meant for {meant} images a step, and global_batch_size is {batch_size},"
            " as on one GPU. Multiply it by the number of GPUs that you trained on",
        )
    return 1


def _optimizer(wrapper: Options) -> dict[str, Any]:
    if "type" in wrapper.given:
        wrapper.kind("OptimWrapper", "AmpOptimWrapper", instead="OptimWrapper takes its place")
    wrapper.skip("loss_scale", "dtype")  # precision follows the device
    optimizer = wrapper.part("optimizer", REQUIRED)
    kind = optimizer.kind("SGD", "Adam", "AdamW", "RMSprop", instead="AdamW at a rate of 0.0001 takes its place")
    spec: dict[str, Any] = {"optimizer": {"type": kind, **optimizer.carry(*optimizer.unread)}}
    if kind is None:
        spec["optimizer"] = {"type": "AdamW", "lr": 1e-4}
    if rules := wrapper.part("paramwise_cfg"):
        rules.skip("bypass_duplicate")
        spec["paramwise_cfg"] = rules.carry(*MULTIPLIERS)
        if custom := rules.take("custom_keys", None, dict | None):
            if spec["paramwise_cfg"]:
                rules.cannot(
                    "custom_keys", "here they multiply the rules for biases and norms, and do not replace them"
                )
            spec["paramwise_cfg"]["custom_keys"] = {_renamed(key): rule for key, rule in custom.items()}
    if clipping := wrapper.part("clip_grad").carry("max_norm", "norm_type"):
        spec["clip_grad"] = clipping
    return spec


def _renamed(layer: str) -> str:
    return str(layer).replace("roi_head.bbox_head", "roi_head").replace("bbox_head", "head")


def hooks(config: Options) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """Our `custom_hooks`, and the dataset's `final_stage`."""
    carried, final_stage = [], None
    for hook in config.parts("custom_hooks", training=True):
        kind = hook.kind("EMAHook", "PipelineSwitchHook", "NumClassCheckHook", "CheckInvalidLossHook")
        hook.skip("priority")
        if kind == "CheckInvalidLossHook":  # every step is checked here
            hook.skip_rest()
        elif kind == "EMAHook":
            hook.skip("update_buffers", "strict_load")
            if hook.take("ema_type", "ExponentialMovingAverage", str).endswith("ExpMomentumEMA"):
                hook.cannot("ema_type", "the average starts up along another curve, to the same momentum")
            carried.append({"type": kind, **hook.carry(momentum=0.0002)})
        elif kind == "PipelineSwitchHook":
            switch, steps = hook.take("switch_epoch", kind=float), pipeline(hook.parts("switch_pipeline"))
            loop = config.part("train_cfg")
            epochs = loop.take("max_epochs", None, float | None) or 0
            loop.skip_rest()
            if switch < epochs:
                final_stage = {"fraction": round(1 - switch / epochs, 6), "pipeline": steps}
    return carried, final_stage


def logging_hooks(config: Options, defaults: dict[str, Any]) -> dict[str, Any]:
    """Checkpoints keep our interval, which is at most a thousand steps, so that a stopped run loses little."""
    given = config.part("default_hooks", training=True)
    logger = given.part("logger")
    given.skip_rest()
    interval = logger.carry("interval")
    logger.skip_rest()
    return defaults | {"logger": defaults["logger"] | interval}
