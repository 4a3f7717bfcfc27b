"""From a model's config.json and preprocessor_config.json to the keys of one of our recipes."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from toolbox.errors import InputError

RECIPES = {
    "detr": "detr_r50_coco",
    "rt_detr": "rtdetr_r18_coco",
    "rt_detr_v2": "rtdetr_r18_coco",
    "d_fine": "dfine_s_coco",
}
# Settings that we have at one value, which is their default.
ONLY = {
    "dilation": False,
    "position_embedding_type": "sine",
    "num_channels": 3,
    "normalize_before": False,
    "learn_initial_query": False,
    "eval_size": None,
    "activation_function": None,  # the family's own
    "decoder_method": "default",
    "decoder_offset_scale": 0.5,
    "positional_encoding_temperature": 10000,
    "layer_norm_eps": 1e-5,
    "batch_norm_eps": 1e-5,
    "eval_idx": -1,
    "layer_scale": 1,
    "use_focal_loss": True,
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
BILINEAR = 2  # as Pillow numbers it
RESNETS = {(2, 2, 2, 2): 18, (3, 4, 6, 3): 50, (3, 4, 23, 3): 101, (3, 8, 36, 3): 152}
# By the width of the stem and of the first stage.
HGNETS = {
    (16, 64): "b0",
    (32, 64): "b1",
    (32, 96): "b2",
    (32, 128): "b3",
    (48, 128): "b4",
    (64, 128): "b5",
    (96, 192): "b6",
}
# The backbone's share of the rate, where it is larger than that of the recipe.
BACKBONE_RATES = {
    34: 0.5,
    50: 0.1,
    101: 0.01,
    152: 0.01,
    "b1": 0.1,
    "b2": 0.1,
    "b3": 0.1,
    "b4": 0.05,
    "b5": 0.01,
    "b6": 0.01,
}


def recipe_for(config: Mapping[str, Any], source: str) -> str:
    kind = str(config.get("model_type"))
    if kind not in RECIPES:
        raise InputError(
            f"{source}: its model_type is {kind!r:.60}, and the detectors that can be imported are"
            f" {', '.join(RECIPES)}. A backbone's weights go in model.backbone.init_cfg."
        )
    only = ONLY | {"activation_function": "relu" if kind == "detr" else "silu"}
    for key, value in (*config.items(), *(config.get("backbone_config") or {}).items()):
        if value is not None and value != only.get(key, value):
            raise InputError(f"{source}: config.json has {key} = {value!r:.60}. Only {only[key]!r} can be imported.")
    return RECIPES[kind]


def model_keys(config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """A config.json may leave out what is at the default of `transformers`."""
    kind, get, backbone = config["model_type"], config.get, config.get("backbone_config") or {}
    is_detr = kind == "detr"
    head = {
        "feat_channels": get("d_model", 256),
        "num_queries": get("num_queries", 100 if is_detr else 300),
        "num_layers": get("decoder_layers", 6),
        "num_heads": get("decoder_attention_heads", 8),
        "feedforward_channels": get("decoder_ffn_dim", 2048 if is_detr else 1024),
    }
    if is_detr:
        if get("encoder_attention_heads", 8) != head["num_heads"]:
            raise ValueError("its encoder and decoder differ in their number of heads")
        name = backbone.get("backbone") or backbone.get("architecture") or get("backbone") or "resnet50"
        depth = _resnet_depth(backbone) if "depths" in backbone else int(name.removeprefix("resnet"))
        head |= {"num_encoder_layers": get("encoder_layers", 6), "dropout": get("dropout", 0.1)}
        return {"model.backbone": {"depth": depth, "init_cfg": None}, "model.head": head}

    stages = backbone.get("out_indices") or [int(name[-1]) for name in backbone.get("out_features") or ()] or (2, 3, 4)
    if get("encode_proj_layers", [2]) != [len(stages) - 1] or get("num_feature_levels", 3) != len(stages):
        raise ValueError("its encoder attends to another map than the last, or its decoder has further levels")
    ours: dict[str, Any] = {"out_indices": tuple(stage - 1 for stage in stages), "init_cfg": None, "norm_eval": True}
    neck = {
        "out_channels": get("encoder_hidden_dim", 256),
        "expansion": get("hidden_expansion", 1.0),
        "num_layers": get("encoder_layers", 1),
        "num_heads": get("encoder_attention_heads", 8),
        "feedforward_channels": get("encoder_ffn_dim", 1024),
        "activation": get("encoder_activation_function", "gelu"),
    }
    head |= {
        "num_points": get("decoder_n_points", 4),
        "activation": get("decoder_activation_function", "relu"),
        "num_denoising": get("num_denoising", 100),
    }
    if kind == "d_fine":
        ours["size"] = HGNETS[backbone.get("stem_channels", [48])[-1], backbone.get("stage_out_channels", [128])[0]]
        neck["depth"] = round(3 * get("depth_mult", 1.0))
        # These two count as they are stored, whatever config.json says.
        head["reg_scale"] = abs(float(weights["model.decoder.reg_scale"]))
        if abs(float(weights["model.decoder.up"])) != 0.5:
            raise ValueError("its `up` is not 0.5")
    else:
        ours |= {"depth": _resnet_depth(backbone), "base_channels": backbone.get("embedding_size", 64)}
    share = BACKBONE_RATES.get(ours.get("size") or ours["depth"])
    rates = {"optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult": share} if share else {}
    return {"model.backbone": ours, "model.neck": neck, "model.head": head, **rates}


def image_keys(preprocessor: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """How images are scaled in size and in value."""
    get, is_detr = preprocessor.get, kind == "detr"
    size = get("size") or (800 if is_detr else {"width": 640, "height": 640})
    size = {"shortest_edge": size, "longest_edge": get("max_size") or 1333} if isinstance(size, int) else size
    resize: dict[str, Any] = {"type": "Resize", "interpolation": "antialias"}
    if size.get("width"):
        resize |= {"scale": (size["width"], size["height"]), "keep_ratio": False}
    elif size.get("max_width"):
        if size["max_width"] != size["max_height"]:
            raise ValueError("its `max_width` and `max_height` differ")
        resize |= {"scale": (size["max_width"], size["max_height"]), "round_down": True}
    else:
        resize |= {"scale": (size.get("longest_edge") or 10**5, size["shortest_edge"]), "round_down": True}
    pipeline = [resize] if get("do_resize", True) else []
    if get("resample", BILINEAR) != BILINEAR:
        raise ValueError("its `resample` is not bilinear")
    if get("do_pad") and (frame := get("pad_size")) and not is_detr:  # DETR does not attend to padding
        if get("do_normalize"):
            raise ValueError("it pads to `pad_size` after `do_normalize`")
        pipeline.append({"type": "Pad", "size": (frame["width"], frame["height"])})
    unit = 1 / get("rescale_factor", 1 / 255) if get("do_rescale", True) else 1
    mean, std = get("image_mean", (0.485, 0.456, 0.406)), get("image_std", (0.229, 0.224, 0.225))
    mean, std = (mean, std) if get("do_normalize", is_detr) else ((0, 0, 0), (1, 1, 1))
    colours = {name: tuple(round(unit * each, 4) for each in values) for name, values in (("mean", mean), ("std", std))}
    keys = {"val_dataloader.dataset.pipeline": pipeline, "model.data_preprocessor": colours}
    if is_detr or size == {"width": 640, "height": 640}:  # as the recipes train
        return keys
    return keys | {"train_dataloader.dataset": {"pipeline": [{"type": "RandomFlip"}, *pipeline], "final_stage": None}}


def _resnet_depth(backbone: Mapping[str, Any]) -> int:
    depth = RESNETS[tuple(backbone.get("depths", (3, 4, 6, 3)))]
    return 34 if depth == 50 and backbone.get("layer_type") == "basic" else depth
