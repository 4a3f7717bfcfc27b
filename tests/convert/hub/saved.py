"""Models that `transformers` builds and saves, with random weights in every tensor."""

import torch
import transformers

LABELS = {0: "cat", 1: "dog", 2: "bird"}
RESNET_18 = {"depths": [2, 2, 2, 2], "layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}
B0 = {
    "stem_channels": [3, 16, 16],
    "stage_in_channels": [16, 64, 256, 512],
    "stage_mid_channels": [16, 32, 64, 128],
    "stage_out_channels": [64, 256, 512, 1024],
    "hidden_sizes": [64, 256, 512, 1024],
    "stage_num_blocks": [1, 1, 2, 1],
    "stage_numb_of_layers": [3, 3, 3, 3],
    "use_learnable_affine_block": True,
}
# The published models' shapes.
SHAPES = {
    "rtdetr_r18_coco": lambda **more: transformers.RTDetrV2Config(
        backbone_config=transformers.RTDetrResNetConfig(**RESNET_18, out_indices=[2, 3, 4]),
        **{"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5, "decoder_layers": 3} | more,
    ),
    "dfine_s_coco": lambda **more: transformers.DFineConfig(
        backbone_config=transformers.HGNetV2Config(**B0, out_indices=[2, 3, 4]),
        **{"encoder_in_channels": [256, 512, 1024], "hidden_expansion": 0.5, "depth_mult": 0.34}
        | {"decoder_layers": 3, "decoder_n_points": [3, 6, 3]}
        | more,
    ),
    "dfine_n_coco": lambda **more: transformers.DFineConfig(
        backbone_config=transformers.HGNetV2Config(**B0, out_indices=[3, 4]),
        **{"encoder_in_channels": [512, 1024], "feat_strides": [16, 32], "encode_proj_layers": [1]}
        | {"encoder_hidden_dim": 128, "encoder_ffn_dim": 512, "hidden_expansion": 0.34, "depth_mult": 0.5}
        | {"d_model": 128, "decoder_in_channels": [128, 128], "decoder_ffn_dim": 512, "num_feature_levels": 2}
        | {"decoder_layers": 3, "decoder_n_points": [6, 6]}
        | more,
    ),
}


def random_model(config):
    """As built, many layers are zero and the norms do nothing, which would hide a wrong name."""
    torch.manual_seed(0)
    model = transformers.AutoModelForObjectDetection.from_config(config)
    for name, value in model.state_dict().items():
        if not value.is_floating_point() or name.endswith(("points_scale", ".up", "reg_scale")):
            continue
        if value.ndim > 1:
            value.normal_(0, (0.3 if "bbox" in name else 1) * value[0].numel() ** -0.5)
        elif name.endswith(("weight", "scale", "running_var")):
            value.uniform_(0.8, 1.3)
        else:
            value.normal_(0, 0.1)
    return model.eval()


def save(folder, shape, **settings):
    model = random_model(SHAPES[shape](**{"id2label": LABELS, "tie_word_embeddings": False} | settings))
    model.save_pretrained(folder)
    return model
