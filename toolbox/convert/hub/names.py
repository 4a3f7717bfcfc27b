"""Our names for the tensors that `transformers` saves."""

import re
from collections.abc import Callable, Mapping

from torch import Tensor

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]


def _doubled(match: re.Match[str]) -> str:
    """Our stacks of linear layers count their activations too."""
    return f"{match[1]}.{2 * int(match[2])}."


def _stage(match: re.Match[str]) -> str:
    return f"backbone.layer{int(match[1]) + 1}."


def _layer(match: re.Match[str]) -> str:
    return f".{'conv' if match[2] == 'convolution' else 'bn'}{int(match[1]) + 1}."


def _stem(match: re.Match[str]) -> str:
    return f"backbone.stem.{3 * int(match[1]) + (match[2] == 'normalization')}."


PARTS: Rules = [
    (r"^model\.", ""),
    (r"^backbone\.(conv_encoder\.)?model\.", "backbone."),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.(mlp\.)?fc1\.|\.mlp\.layers\.0\.", ".ffn.0."),
    (r"\.(mlp\.)?fc2\.|\.mlp\.layers\.1\.", ".ffn.2."),
    (r"self_attn_layer_norm", "self_norm"),
    (r"encoder_attn_layer_norm|gateway\.norm", "cross_norm"),
    (r"final_layer_norm", "ffn_norm"),
    (r"gateway\.gate", "gate"),
    (r"encoder_attn", "cross_attn"),
]
RESNET: Rules = [
    (r"^backbone\.embedder\.embedder\.(\d)\.(convolution|normalization)\.", _stem),
    (r"^backbone\.embedder\.embedder\.convolution", "backbone.conv1"),
    (r"^backbone\.embedder\.embedder\.normalization", "backbone.bn1"),
    (r"^backbone\.encoder\.stages\.(\d)\.layers\.", _stage),
    (r"\.layer\.(\d)\.(convolution|normalization)\.", _layer),
]
DETR: Rules = [
    *RESNET,
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^input_projection", "head.input_proj"),
    (r"^query_position_embeddings", "head.queries"),
    (r"^encoder\.layers", "head.encoder"),
    (r"^decoder\.layernorm", "head.norm"),
    (r"^decoder\.", "head."),
    (r"^class_labels_classifier", "head.class_embed"),
    (r"^bbox_predictor", "head.bbox_embed"),
    (r"(bbox_embed\.layers)\.(\d)\.", _doubled),
]
REAL_TIME: Rules = [
    (r"^(en|de)(coder_input_proj\.\d)\.0\.", r"\1\2.conv."),
    (r"^(en|de)(coder_input_proj\.\d)\.1\.", r"\1\2.bn."),
    (r"^encoder_input_proj", "neck.input_proj"),
    (r"^encoder\.((encoder|aifi)\.0\.)?", "neck."),
    (r"^(neck\..*)\.norm\.", r"\1.bn."),
    (r"(downsample_convs\.\d)\.conv(\d)", lambda match: f"{match[1]}.{int(match[2]) - 1}"),
    (r"^decoder[._]|^(?=(class|bbox)_embed)", "head."),
    (r"^enc_output", "head.seed_layers"),
    (r"^enc_score_head", "head.seed_class"),
    (r"^enc_bbox_head", "head.seed_box"),
    (r"^denoising_class_embed", "head.denoising.embedding"),
    (r"pre_bbox_head", "first_box"),
    (r"query_pos_head\.layers", "place_embed"),
    (r"lqe_layers\.(\d+)\.reg_conf\.layers", r"sureness.\1"),
    (r"(place_embed|sureness\.\d+|(?:_box|bbox_embed\.\d+)\.layers)\.(\d)\.", _doubled),
]
RT_DETR: Rules = [
    *RESNET,
    (r"shortcut\.(1\.)?convolution", "downsample.1"),
    (r"shortcut\.(1\.)?normalization", "downsample.2"),
    *REAL_TIME,
]
D_FINE: Rules = [
    (r"^backbone\.embedder", "backbone.timm_model.stem"),
    (r"^backbone\.encoder\.stages\.", "backbone.timm_model.stages_"),
    (r"\.convolution\.", ".conv."),
    (r"\.normalization\.", ".bn."),
    *REAL_TIME,
]
FAMILIES = {"detr": DETR, "rt_detr": RT_DETR, "rt_detr_v2": RT_DETR, "d_fine": D_FINE}
FROM_SETTINGS = ("points_scale", "head.up", "head.reg_scale", "num_batches_tracked")


def renamed(weights: Mapping[str, Tensor], kind: str) -> dict[str, Tensor]:
    ours = {}
    # Class and box layers may be stored twice, and those in the decoder are the ones that run.
    for name in sorted(weights, key=lambda name: name.startswith("model.")):
        value = weights[name]
        for pattern, replacement in (*PARTS, *FAMILIES[kind]):
            name = re.sub(pattern, replacement, name)
        if not name.endswith(FROM_SETTINGS):
            ours[name] = value.float()
    return ours
