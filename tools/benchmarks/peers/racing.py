"""Whole training commands, from start to final score: the peer's recipe, then ours for as long as it needs."""

import json
import re
import shutil
import subprocess
import sys
import time
from typing import NamedTuple

import torch

from toolbox.models.backbones.pretrained import read_weights

STEPS = 500
BACKBONE = "timm/resnet18.a1_in1k"


class Race(NamedTuple):
    stock: str  # the peer's config that is adapted
    our_recipe: str
    our_options: tuple
    figures: dict  # our name for each score, and the peer's


RACES = {
    "bccd": Race(
        "mmdet::fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py",
        "fcos_nano",
        ("--train-split", "trainval"),
        {"mAP": "coco/bbox_mAP", "AP50": "coco/bbox_mAP_50"},
    ),
    "ssdd": Race(
        "mmrotate::rotated_fcos/rotated-fcos-le90_r50_fpn_kld_1x_dota.py",
        "rotated_fcos_lite",
        ("--iters", "230"),
        {"voc07_AP50": "dota/mAP"},
    ),
}


def peer_config(name, data, folder):
    """FCOS on ResNet-18 with a 64-channel head, for 500 steps of AdamW on 4 images of 416 x 320."""
    torch.save(read_weights(BACKBONE), folder / "backbone.pth")
    head = {"in_channels": 64, "feat_channels": 64, "stacked_convs": 2}
    model = {
        "backbone": {"depth": 18, "style": "pytorch", "norm_cfg": {"requires_grad": True}},
        "neck": {"in_channels": [64, 128, 256, 512], "out_channels": 64},
        "bbox_head": head,
    }
    model["backbone"]["init_cfg"] = {"checkpoint": str(folder / "backbone.pth")}
    labels = [{"type": "mmdet.LoadAnnotations"}]
    if name == "bccd":
        head["num_classes"] = 3
        colours = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "bgr_to_rgb": True}
        model["data_preprocessor"] = colours
        dataset = {"type": "VOCDataset", "data_root": str(data), "data_prefix": {"sub_data_root": ""}}
        dataset |= {"_delete_": True, "metainfo": {"classes": ("RBC", "WBC", "Platelets")}}
        train, test = (f"ImageSets/Main/{split}.txt" for split in ("trainval", "test"))
        metric = {"_delete_": True, "type": "CocoMetric"}
    else:
        head["num_classes"] = 1
        # With the stock bias of 0, boxes start with no width, and its KLD loss is NaN.
        starts = [{"name": "conv_cls", "bias_prob": 0.01}, {"name": "conv_reg", "bias": 1.0}]
        normal = {"type": "Normal", "std": 0.01}
        head["init_cfg"] = normal | {"layer": "Conv2d", "override": [normal | start for start in starts]}
        dataset = {"data_root": "", "img_suffix": "jpg", "data_prefix": {"img_path": str(data / "JPEGImages")}}
        dataset["metainfo"] = {"classes": ("ship",)}
        train, test = (_label_folder(data, split, folder) for split in ("train", "test"))
        labels = [
            labels[0] | {"box_type": "qbox"},
            {"type": "ConvertBoxType", "box_type_mapping": {"gt_bboxes": "rbox"}},
        ]
        metric = {"type": "DOTAMetric"}

    read, resize = (
        {"type": "LoadImageFromFile"},
        {"type": "mmdet.Resize", "scale": (416, 320), "keep_ratio": True},
    )
    flip = {"type": "mmdet.RandomFlip", "prob": 0.75, "direction": ["horizontal", "vertical", "diagonal"]}
    kept = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances")
    pack, loader = {"type": "mmdet.PackDetInputs", "meta_keys": kept}, {"num_workers": 0, "persistent_workers": False}
    training = dataset | {"ann_file": train, "pipeline": [read, *labels, resize, flip, pack]}
    testing = loader | {
        "dataset": dataset | {"ann_file": test, "test_mode": True, "pipeline": [read, resize, *labels, pack]}
    }
    variables = {
        "_base_": RACES[name].stock,
        "model": model,
        "train_dataloader": loader | {"batch_size": 4, "dataset": training},
        "val_dataloader": testing,
        "test_dataloader": testing,
        "val_evaluator": metric,
        "train_cfg": {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": STEPS, "val_interval": STEPS},
        "optim_wrapper": {
            "_delete_": True,
            "optimizer": {"type": "AdamW", "lr": 1e-3, "weight_decay": 0.05},
            "paramwise_cfg": {"custom_keys": {"backbone": {"lr_mult": 0.25}}},
            "clip_grad": {"max_norm": 35},
        },
        "param_scheduler": [
            {"type": "LinearLR", "by_epoch": False, "start_factor": 0.01, "end": 50},
            {"type": "CosineAnnealingLR", "by_epoch": False, "begin": 50, "end": STEPS},
        ],
        "default_hooks": {"checkpoint": {"by_epoch": False, "interval": STEPS}},
        "log_processor": {"by_epoch": False},
        "randomness": {"seed": 0},
    }
    file = folder / "config.py"
    file.write_text("".join(f"{key} = {value!r}\n" for key, value in variables.items()))
    return file


def _label_folder(data, split, folder):
    """MMRotate reads a whole folder, and no list."""
    (folder / split).mkdir(exist_ok=True)
    for stem in (data / f"ImageSets/Main/{split}.txt").read_text().split():
        shutil.copy(data / f"labelTxt/{stem}.txt", folder / split)
    return str(folder / split)


def _timed(*command):
    start = time.perf_counter()
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - start, done.stdout


def peer_run(name, peer, data, folder):
    """Its seconds, scores, config and weights, and whether it is an `earlier` run that was found in `folder`."""
    result = folder / "result.json"
    if not (earlier := result.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        script = next(peer.glob("lib/python*/site-packages/mmdet/.mim/tools/train.py"))
        seconds, log = _timed(peer / "bin/python", script, peer_config(name, data / name, folder), "--work-dir", folder)
        scores = {
            ours: float(re.findall(rf"{theirs}: ([\d.]+)", log)[-1]) for ours, theirs in RACES[name].figures.items()
        }
        result.write_text(json.dumps({"seconds": seconds, "scores": scores}))
    return json.loads(result.read_text()) | {
        "earlier": earlier,
        "config": folder / "config.py",
        "weights": folder / f"iter_{STEPS}.pth",
    }


def our_run(name, data, folder, seed):
    """Like the peer's, it ends by scoring `test`, and by no earlier look at it. Neither has workers or a report."""
    race = RACES[name]
    shutil.rmtree(folder, ignore_errors=True)
    options = (
        *("--seed", seed),
        "--val-split",
        "test",
        "--cfg-options",
        "train_cfg.val_interval=None",
        "default_hooks.visualization=None",
        "optim_wrapper.dtype=float32",
        "train_dataloader.num_workers=0",
        "val_dataloader.num_workers=0",
    )
    seconds, _ = tbx("train", race.our_recipe, "--data", data / name, "--work-dir", folder, *race.our_options, *options)
    metrics = json.loads((folder / "metrics.json").read_text())
    return seconds, {figure: metrics[figure] for figure in race.figures}


def tbx(*arguments):
    return _timed(sys.executable, "-m", "toolbox", *arguments)
