"""torchvision's side, and pycocotools', which run in the toolbox's environment."""

import time
from pathlib import Path

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models.detection import FCOS, FasterRCNN, RetinaNet
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from tools.benchmarks.peers import inputs
from tools.benchmarks.peers.stepping import plain_step


def step(model, objects, device):
    extra = LastLevelP6P7(256 if model == "fcos" else 512, 256)
    kind = {"fcos": FCOS, "retinanet": RetinaNet, "faster_rcnn": FasterRCNN}[model]
    levels = {} if kind is FasterRCNN else {"returned_layers": [2, 3, 4], "extra_blocks": extra}
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, **levels)
    network = kind(backbone, inputs.CLASSES[model], min_size=inputs.SIDE, max_size=inputs.SIDE).to(device).train()
    batch = [[torch.tensor(field) for field in image] for image in inputs.training_batch(model, objects)]

    def loss():
        images = [pixels.to(device).permute(2, 0, 1) / 255 for pixels, _, _ in batch]
        targets = [{"boxes": boxes.to(device), "labels": labels.to(device)} for _, boxes, labels in batch]
        return sum(network(images, targets).values())

    return plain_step(network, loss, device)


def coco(folder):
    """A turn reads the files and scores them. It also returns the seconds of the scoring alone."""

    def work():
        truth = COCO(Path(folder, "labels.json"))
        found = truth.loadRes(f"{folder}/results.json")
        start = time.perf_counter()
        scoring = COCOeval(truth, found, "bbox")
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
        return scoring.stats.tolist(), time.perf_counter() - start

    return work
