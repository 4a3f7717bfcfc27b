"""Times a training step of D-FINE-N beside that of `transformers`, in turns, on the same weights and inputs."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch
import transformers
from torchvision.ops import box_convert

from toolbox.apis.loading import restore_model
from toolbox.apis.pretrained import read_any_checkpoint
from toolbox.engine.hardware import Environment
from toolbox.memory import keep_freed_memory
from toolbox.structures import Targets

HGNET_B0 = {
    "stem_channels": [3, 16, 16],
    "stage_in_channels": [16, 64, 256, 512],
    "stage_mid_channels": [16, 32, 64, 128],
    "stage_out_channels": [64, 256, 512, 1024],
    "hidden_sizes": [64, 256, 512, 1024],
    "stage_num_blocks": [1, 1, 2, 1],
    "stage_numb_of_layers": [3, 3, 3, 3],
    "use_learnable_affine_block": True,
}
NANO = {"encoder_in_channels": [512, 1024], "feat_strides": [16, 32], "encode_proj_layers": [1], "depth_mult": 0.5}
NANO |= {"encoder_hidden_dim": 128, "encoder_ffn_dim": 512, "hidden_expansion": 0.34, "num_feature_levels": 2}
NANO |= {"d_model": 128, "decoder_in_channels": [128, 128], "decoder_ffn_dim": 512}
NANO |= {"decoder_layers": 3, "decoder_n_points": [6, 6]}


def seconds(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> float:
    started = time.perf_counter()
    model.zero_grad()
    loss().backward()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"--side": 640, "--images": 2, "--objects": 10, "--rounds": 9}.items():
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    keep_freed_memory()
    backbone = transformers.HGNetV2Config(**HGNET_B0, out_indices=[3, 4])
    config = transformers.DFineConfig(backbone_config=backbone, num_labels=80, tie_word_embeddings=False, **NANO)
    theirs = transformers.DFineForObjectDetection(config).train()
    with tempfile.TemporaryDirectory() as folder:
        theirs.save_pretrained(folder)
        content = read_any_checkpoint(folder)
    ours = restore_model(content, content["config"], content["facts"], "D-FINE-N").train()
    ours = Environment().place(ours, torch.device("cpu"))  # as a run does

    inputs, shape = torch.rand(args.images, 3, args.side, args.side), (args.images, args.objects)
    boxes = torch.cat([0.2 + 0.6 * torch.rand(*shape, 2), 0.05 + 0.3 * torch.rand(*shape, 2)], 2)
    classes = torch.randint(80, shape)
    labels = [{"class_labels": own, "boxes": each} for own, each in zip(classes, boxes, strict=True)]
    targets = Targets.pad(list(args.side * box_convert(boxes, "cxcywh", "xyxy")), list(classes))
    laid_out = partial(inputs.contiguous, memory_format=ours.data_preprocessor.memory_format)
    steps = (
        (ours, lambda: sum(ours(laid_out(), targets, mode="loss").values())),
        (theirs, lambda: theirs(inputs, labels=labels).loss),
    )
    rounds = [[seconds(*step) for step in steps] for _ in range(1 + args.rounds)][1:]
    own, other = map(statistics.median, zip(*rounds, strict=True))
    ratios = [b / a for a, b in rounds]
    spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"toolbox {own:.2f} s, transformers {transformers.__version__} {other:.2f} s, ratio {spread}")


if __name__ == "__main__":
    main()
