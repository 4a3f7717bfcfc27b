"""The data and schedule of an imported model."""

from typing import Any

from toolbox.config import load_config

# The shipped schedule for short fine-tuning. A .cfg's own is for weeks of training from scratch.
BASES = ("toolbox::_base_/runtime/default.py", "toolbox::_base_/schedules/lite.py")


def fine_tuning_config(model: dict[str, Any], size: tuple[int, int]) -> dict[str, Any]:
    """A whole config around `model`. Images are stretched to `size`, as Darknet does."""
    stretch = {"scale": size, "keep_ratio": False, "interpolation": "bilinear"}
    augmentation = [
        {"type": "RandomResize", "ratio_range": (1.0, 1.3), **stretch},
        {"type": "RandomCrop", "crop_size": size},
        {"type": "RandomFlip", "prob": 0.5},
        {"type": "PhotoMetricDistortion"},
    ]
    runtime, schedule = map(load_config, BASES)
    return load_config(
        schedule | {key: runtime[key] for key in ("randomness", "visualizer")},
        {
            "model": model,
            "train_dataloader": {"dataset": {"type": "DetectionDataset", "pipeline": augmentation}},
            "val_dataloader": {"dataset": {"type": "DetectionDataset", "pipeline": [{"type": "Resize", **stretch}]}},
            "global_batch_size": 8,
            "optim_wrapper.paramwise_cfg.custom_keys": None,
        },
    )
