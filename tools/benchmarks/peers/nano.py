"""Our side of the comparison with Ultralytics: the same jobs as in yolo.py, with random weights and 80 classes."""

import statistics
import subprocess
import sys
import time
from itertools import count

import cv2
import torch

from toolbox.apis.exporting import export
from toolbox.config import load_config
from toolbox.data.io.images import read_image
from toolbox.data.loading import collate_images
from toolbox.data.loading.loader import TrainBatches
from toolbox.data.loading.sampler import SampleStream, divide_batch
from toolbox.data.sample import Sample
from toolbox.engine.builder import Builder
from toolbox.engine.checkpoint import serialise
from toolbox.engine.optim import build_optim_wrapper
from toolbox.memory import keep_freed_memory
from toolbox.tasks.detection.predictor import SCORE_THR
from tools.benchmarks.peers.nano_settings import BATCH, LOADED, SIDE, STEPS, from_jpeg

MODELS = {"horizontal": "rtmdet_nano", "rotated": "rotated_rtmdet_nano"}
CANDIDATES = 300  # a crowded photo's
MOSAIC = [
    {"type": "Mosaic", "img_scale": (SIDE, SIDE)},
    {"type": "RandomResize", "scale": (2 * SIDE, 2 * SIDE), "ratio_range": (0.5, 1.5)},
    {"type": "RandomCrop", "crop_size": (SIDE, SIDE)},
    {"type": "PhotoMetricDistortion"},
    {"type": "RandomFlip"},
]


def _builder(boxes, data=None, **dataset):
    options = {
        "train_dataloader.dataset": {"pipeline": MOSAIC, "data_root": data, **dataset},
        "global_batch_size": BATCH,
    }
    options["val_dataloader.dataset.pipeline"] = [{"type": "Resize", "scale": (SIDE, SIDE)}]
    return Builder(load_config(MODELS[boxes], options))


def _batches(builder):
    dataset = builder.training_data()[0]
    facts = dataset.open_for_training(builder.scorer().dataset)
    batches = TrainBatches(dataset, SampleStream(dataset.groups(), BATCH, 0), divide_batch(BATCH, 1, 0, None), 32)
    return facts, (batches[number][0] for number in count())


def train(boxes, data, folder, threads):
    builder = _builder(boxes, data)
    facts, batches = _batches(builder)
    model = builder.environment.place(builder.model(facts), torch.device("cpu")).train()
    optimizer = build_optim_wrapper(builder.config["optim_wrapper"], model)
    average = torch.optim.swa_utils.AveragedModel(model, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn())
    keep_freed_memory()

    def step(batch):
        started = time.perf_counter()
        loss = model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))[0]
        optimizer.backward(loss)
        optimizer.step(loss.detach())
        optimizer.zero_grad()
        average.update_parameters(model)
        return time.perf_counter() - started

    return lambda: statistics.median(step(next(batches)) for _ in range(STEPS))


def _saved(boxes, folder, photo):
    """Its scores are shifted so that `CANDIDATES` boxes in the photo go into NMS, which YOLO26 does without."""
    torch.manual_seed(0)
    builder, facts = _builder(boxes), {"classes": [str(number) for number in range(80)]}
    model, pixels = builder.model(facts), read_image(photo)
    batch = collate_images([Sample.unlabelled(pixels)], pixels.shape[1::-1])
    with torch.no_grad():
        for layer in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
            layer.momentum = 1
        for layer in model.head.rtm_cls:
            layer.weight.normal_(std=0.1)
        shift = torch.tensor(SCORE_THR).logit() - model.logits(batch).flatten().topk(CANDIDATES).values[-1]
        for layer in model.head.rtm_cls:
            layer.bias += shift
    sections = {"state_dict": model.state_dict(), "config": builder.config, "facts": facts, "meta": {}}
    with open(file := f"{folder}/nano_{boxes}.pth", "wb") as opened:
        opened.write(serialise({"format_version": 1, **sections}))
    return file


def onnx(boxes, photo, folder, threads):
    export(_saved(boxes, folder, photo), out := f"{folder}/nano_{boxes}.onnx")
    return from_jpeg(out, photo, threads, lambda image: image[None])


def cold(boxes, photo, folder):
    command = [
        sys.executable,
        "-m",
        "toolbox",
        "predict",
        _saved(boxes, folder, photo),
        photo,
        "--out",
        f"{folder}/found",
    ]
    return lambda: subprocess.run(command, capture_output=True, check=True).returncode


def loader(data, cached):
    keep_freed_memory()  # as a run does
    cv2.setNumThreads(0), torch.set_num_threads(1)
    batches = _batches(_builder("horizontal", data, cache_mb=None if cached else 0))[1]
    return lambda: len([next(batches) for _ in range(LOADED)])
