"""The top level of a config."""

from typing import Any

from toolbox.errors import did_you_mean

DEFAULTS: dict[str, Any] = {
    "model": None,
    "global_batch_size": None,
    "max_batch_per_device": None,
    "train_dataloader": None,
    "val_dataloader": None,
    "val_evaluator": {"type": "CocoMetric"},
    "train_cfg": None,
    "val_cfg": {},
    "optim_wrapper": None,
    "param_scheduler": [],
    "default_hooks": {},
    "custom_hooks": [],
    "visualizer": {},
    "randomness": {},
    "env_cfg": {},
    "compile": False,
    "custom_imports": None,
    "load_from": None,
    "work_dir": None,
    "resume": False,
    "launcher": "none",
    "log_level": "INFO",
    "default_scope": "toolbox",
}

# Keys that people bring from MMDetection.
_ADVICE = {
    "batch_size": "Set global_batch_size, the images per optimizer step.",
    "auto_scale_lr": "The batch is global_batch_size on any hardware, so the learning rate needs no scaling.",
    "test_dataloader": "`tbx test` uses val_dataloader; choose its data with --data and --split.",
    "test_evaluator": "`tbx test` uses val_evaluator.",
    "test_cfg": "Thresholds and NMS are in model.test_cfg.",
    "find_unused_parameters": "Set env_cfg.find_unused_parameters.",
    "vis_backends": "Set visualizer.vis_backends.",
    "train_pipeline": "Set train_dataloader.dataset.pipeline.",
    "test_pipeline": "Set val_dataloader.dataset.pipeline.",
    "data_root": "Use --data, or set train_dataloader.dataset.data_root.",
    "seed": "Use --seed, or set randomness.seed.",
    "max_iters": "Use --iters, or set train_cfg.max_iters.",
    "max_epochs": "Set train_cfg.max_epochs.",
}


def advice_on(key: str) -> str:
    """What to write in place of an unknown top-level key, with a leading space."""
    return f" {_ADVICE[key]}" if key in _ADVICE else did_you_mean(key, DEFAULTS)
