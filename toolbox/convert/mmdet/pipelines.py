"""The steps of a data pipeline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from toolbox.convert.mmdet.options import REQUIRED, Options, lean
from toolbox.registry import TRANSFORMS

# Loading and packing are no steps here.
IMPLIED = ("LoadAnnotations", "PackDetInputs", "ConvertBoxType", "ConvertMask2BoxType", "LoadImageFromNDArray")
RESIZING = ("Resize", "RandomResize", "RandomChoiceResize")
MIXING = ("Mosaic", "CachedMosaic", "MixUp", "CachedMixUp")
SAME_KEYS = {
    "PhotoMetricDistortion": ("brightness_delta", "contrast_range", "saturation_range", "hue_delta"),
    "YOLOXHSVRandomAug": ("hue_delta", "saturation_delta", "value_delta"),
    "RandomRotate": ("prob", "angle_range"),
}
SCALES_IN_A_RANGE = 7


def pipeline(steps: Sequence[Options]) -> list[dict[str, Any]]:
    return [lean(TRANSFORMS, spec) for step in steps if (spec := _step(step))]


def _step(options: Options) -> dict[str, Any] | None:
    if (name := options.name()) in IMPLIED:
        options.skip_rest()
        return None
    if name == "LoadImageFromFile":
        options.skip("to_float32", "imdecode_backend", "backend_args", "file_client_args", "ignore_empty")
        options.expect(color_type="color")
        return None
    random = (*RESIZING[1:], *MIXING, *SAME_KEYS, "RandomFlip", "RandomCrop") if options.training else ()
    if not options.kind("Resize", "Pad", *random):
        return None
    if name in RESIZING:
        return _resize(options, name)
    if name in MIXING:
        return _mixing(options, name.removeprefix("Cached"))
    if name in SAME_KEYS:
        return {"type": name, **options.carry(*SAME_KEYS[name])}
    if name == "RandomFlip":
        chance = options.take("prob", None, float | Sequence[float] | None) or 0
        if isinstance(chance, Sequence) and len(set(chance)) > 1:
            options.cannot("prob", "each direction is equally likely")
        return {"type": name, "prob": float(np.sum(chance)), **options.carry("direction")}
    if name == "RandomCrop":
        options.skip("recompute_bbox", "allow_negative_crop")
        options.expect(bbox_clip_border=True)
        if (kind := options.take("crop_type", "absolute")) == "absolute":
            return {"type": name, "crop_size": options.take("crop_size")}
        options.skip_rest()
        options.cannot("crop_type", f"{kind!r} is not supported. The crop is left out")
        return None
    options.expect(pad_to_square=False, padding_mode="constant")
    sizes = {key: value for key, value in options.carry("size", "size_divisor").items() if value}
    return {"type": "Pad", **sizes, "pad_val": _grey(options, 0)}


def _resize(options: Options, name: str) -> dict[str, Any]:
    options.skip("resize_type", "clip_object_border")
    options.expect(backend="cv2", interpolation="bilinear", scale_factor=None)
    spec = {"type": name, **options.carry(keep_ratio=False), "interpolation": "bilinear"}
    if name == "RandomChoiceResize":
        return spec | options.carry("scales")
    scale = options.numbers("scale", REQUIRED, (), (2,), (-1, 2))
    if np.ndim(scale) == 2:
        options.cannot("scale", f"{SCALES_IN_A_RANGE} scales, drawn for each batch, take the place of the range")
        scales = np.linspace(scale[0], scale[-1], SCALES_IN_A_RANGE).round().astype(int).tolist()
        return spec | {"type": "RandomChoiceResize", "scales": scales}
    return spec | {"scale": (scale, scale) if isinstance(scale, int) else scale} | options.carry("ratio_range")


def _mixing(options: Options, name: str) -> dict[str, Any]:
    options.skip("max_cached_images", "random_pop", "max_iters")  # partners come from the whole dataset
    options.expect(bbox_clip_border=True)
    spec = {"type": name, **options.carry("prob"), "pad_val": _grey(options, 114)}
    if name == "Mosaic":
        return spec | options.carry("center_ratio_range", img_scale=(640, 640))
    options.skip("img_scale", "flip_ratio")
    if list(options.take("ratio_range", (0.5, 1.5), Sequence[float])) != [1, 1]:
        options.cannot("ratio_range", "the second image keeps its scale")
    return spec


def _grey(options: Options, default: int) -> int:
    value = options.take("pad_val", default)
    value = value.get("img", 0) if isinstance(value, dict) else value
    levels = value if isinstance(value, list | tuple) and value else [value]
    if not all(isinstance(level, int | float) and level == levels[0] for level in levels):
        options.cannot("pad_val", f"{value!r} is not supported, only a grey")
        return default
    return int(levels[0])
