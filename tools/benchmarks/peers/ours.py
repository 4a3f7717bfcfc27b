"""The toolbox's side. Each job returns the work to time."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import toolbox
from toolbox import ops
from toolbox.config import load_config
from toolbox.convert.mmdet.zoo import ZOO
from toolbox.data.loading.collate import collate_images
from toolbox.data.sample import Sample
from toolbox.data.splits.boxes import read_split
from toolbox.engine.builder import Builder
from toolbox.engine.optim import build_optim_wrapper
from toolbox.evaluation import CocoMetric
from toolbox.evaluation.reading import read_prediction_file
from toolbox.structures import Detections, Targets
from tools.benchmarks.peers import inputs
from tools.benchmarks.peers.stepping import SGD, finish

RECIPES = {
    "faster_rcnn": "faster_rcnn_r50_coco",
    "fcos": "fcos_r50_coco",
    "retinanet": "retinanet_r50_coco",
    "rotated_retinanet": "rotated_retinanet_r50_dota",
}
COCO_FIGURES = ("mAP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


def _model_and_batch(model, objects, device):
    options = {"model.backbone": {"depth": 18, "init_cfg": None, "norm_cfg": {"type": "BN", "requires_grad": False}}}
    if model == "rotated_retinanet":  # MMRotate's anchors and matching
        options |= ZOO[RECIPES[model]].needs
    recipe = Builder(load_config(RECIPES[model], options))
    network = recipe.model({"classes": [str(n) for n in range(inputs.CLASSES[model])]})
    pixels, boxes, labels = zip(*inputs.training_batch(model, objects), strict=True)
    targets = Targets.pad([*map(torch.tensor, boxes)], [*map(torch.tensor, labels)])
    batch = collate_images([*map(Sample.unlabelled, pixels)], (inputs.SIDE, inputs.SIDE), targets)
    return recipe.environment.place(network, torch.device(device)).train(), batch


def step(model, objects, device):
    network, batch = _model_and_batch(model, objects, device)
    optimizer = build_optim_wrapper({"optimizer": {"type": "SGD", **SGD}, "dtype": "float32"}, network)

    def work():
        loss = network.parse_losses(network(**network.data_preprocessor(batch, True), mode="loss"))[0]
        optimizer.backward(loss)
        optimizer.step(loss.detach())
        optimizer.zero_grad()
        finish(device)

    return work


def bare(model, objects, device):
    """The network's forward and backward alone, on an input and gradients that are ready."""
    network, batch = _model_and_batch(model, objects, device)
    images = network.data_preprocessor(batch)["inputs"]

    def outputs():
        return [value for value in network(images) if isinstance(value, torch.Tensor)]

    gradients = [torch.randn_like(value) * 1e-3 for value in outputs()]

    def work():
        torch.autograd.backward(outputs(), gradients)
        network.zero_grad()
        finish(device)

    return work


def predict(weights, images, device):
    predictor = toolbox.load(weights, device)
    return lambda: sum(len(result.to_dict()["detections"]) for result in predictor(images, score_thr=0.3))


def coco(folder):
    truth = read_split(Path(folder, "labels.json"), need_images=False)
    predictions = read_prediction_file(Path(folder, "results.json"), truth).found

    def work():
        metrics = CocoMetric()(truth, predictions)
        return [metrics[name] for name in COCO_FIGURES]

    return work


def coco_command(folder):
    command = [sys.executable, "-m", "toolbox", "eval", f"{folder}/labels.json", f"{folder}/results.json", "--json"]

    def work():
        metrics = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        return [metrics[name] for name in COCO_FIGURES]

    return work


def rotated_ap(folder):
    """The labels go through DOTA's files. The time includes COCO's figures, which come with VOC's."""
    images, labels = inputs.rotated_images(), Path(folder, "labelTxt")
    labels.mkdir(exist_ok=True)
    for number, (boxes, classes, *_) in enumerate(images):
        corners = ops.rbox_to_polygon(torch.tensor(boxes)).flatten(1).tolist()
        rows = [f"{' '.join(map(str, row))} c{label:02} 0\n" for row, label in zip(corners, classes, strict=True)]
        (labels / f"{number:04}.txt").write_text("".join(rows))
    truth = read_split(labels, need_images=False)
    truth = replace(truth, sizes=np.full_like(truth.sizes, 640))
    found = [Detections(*map(torch.tensor, (boxes, scores, classes))) for *_, boxes, classes, scores in images]

    def work():
        return CocoMetric(voc=True)(truth, found)["voc07_AP50"]

    work()
    return work


def python_command(words):
    return lambda: subprocess.run([sys.executable, *words], capture_output=True, check=True).returncode


def help_command():
    return lambda: subprocess.run([Path(sys.executable).with_name("tbx"), "--help"], capture_output=True).returncode
