"""The preprocessor, the backbone and the neck."""

from typing import Any

from toolbox.arguments import Spec
from toolbox.convert.mmdet.options import Options, lean
from toolbox.models.layers import BATCH_NORM, LEAKY_RELU, SILU
from toolbox.registry import BACKBONES, NECKS

RTMDET_NORM = {"type": "BN", "momentum": 0.03, "eps": 0.001}


def preprocessor(options: Options, can_fit_any_size: bool) -> dict[str, Any]:
    options.kind("DetDataPreprocessor")
    options.skip("boxtype2tensor", "non_blocking", "pad_mask", "mask_pad_value")
    options.expect(pad_value=0)
    options.expect(training=True, batch_augments=None, pad_seg=False)
    spec = {"mean": options.take("mean", None) or (0, 0, 0), "std": options.take("std", None) or (1, 1, 1)}
    # Their images are read as BGR, and either key reverses that.
    if not any([options.take("bgr_to_rgb", False), options.take("rgb_to_bgr", False)]):
        spec["to_bgr"] = True
    divisor = options.take("pad_size_divisor", 1, int)
    if divisor > 32 or (divisor < 32 and can_fit_any_size):
        spec["pad_size_divisor"] = divisor
    return spec


def layers(options: Options, norm: Spec | None, activation: Spec | None = None) -> dict[str, Any]:
    """`norm_cfg` and `act_cfg`, given their defaults."""
    options.expect(conv_cfg=None)
    spec: dict[str, Any] = {}
    for key, default in {"norm_cfg": norm, **({"act_cfg": activation} if activation else {})}.items():
        layer = options.part(key, default)
        layer.skip("inplace")
        if layer.given.get("requires_grad"):
            layer.skip("requires_grad")
        name = layer and layer.name()
        spec[key] = {"type": "SiLU" if name == "Swish" else name, **layer.carry(*layer.unread)} if layer else None
    return spec


def backbone(options: Options) -> dict[str, Any]:
    kind = options.kind("ResNet", "ResNetV1d", "Darknet", "CSPNeXt")
    options.skip("pretrained", "with_cp", "zero_init_residual")
    spec = {"type": kind, **options.carry("out_indices", "frozen_stages", "norm_eval")}
    if kind == "CSPNeXt":
        options.expect(arch="P5", use_depthwise=False, arch_ovewrite=None, spp_kernel_sizes=[5, 9, 13])
        spec |= options.carry("deepen_factor", "widen_factor", "expand_ratio", "channel_attention")
        spec |= layers(options, RTMDET_NORM, SILU)
    elif kind == "Darknet":
        spec |= options.carry("depth") | layers(options, BATCH_NORM, LEAKY_RELU)
    else:
        if options.given.get("deep_stem") and options.given.get("avg_down"):
            spec["type"] = "ResNetV1d"
        deep = spec["type"] == "ResNetV1d"
        options.expect(in_channels=3, stem_channels=None, num_stages=4, strides=[1, 2, 2, 2], dilations=[1, 1, 1, 1])
        options.expect(deep_stem=deep, avg_down=deep, dcn=None, plugins=None)
        options.skip("stage_with_dcn")
        spec |= options.carry("depth", "base_channels", "style") | layers(options, BATCH_NORM)
    return lean(BACKBONES, spec)


def neck(options: Options) -> dict[str, Any]:
    kind = options.kind("FPN", "YOLOV3Neck", "CSPNeXtPAFPN")
    options.skip("in_channels", "num_scales")
    spec = {"type": kind, "out_channels": options.take("out_channels")}
    if kind == "FPN":
        options.expect(end_level=-1, no_norm_on_lateral=False, act_cfg=None, upsample_cfg={"mode": "nearest"})
        spec |= options.carry("start_level", "num_outs", "add_extra_convs", "relu_before_extra_convs")
        spec |= layers(options, None)
    elif kind == "YOLOV3Neck":
        spec |= layers(options, BATCH_NORM, LEAKY_RELU)
    else:
        options.expect(use_depthwise=False, upsample_cfg={"scale_factor": 2, "mode": "nearest"})
        spec |= options.carry("num_csp_blocks", "expand_ratio") | layers(options, RTMDET_NORM, SILU)
    return lean(NECKS, spec)
