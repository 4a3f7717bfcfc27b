"""The side of MMDetection and MMRotate, which runs in their environment."""

import os

import mmdet.utils
import mmrotate.utils
import numpy as np
import torch
from mmdet.apis import inference_detector, init_detector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import DefaultScope
from mmengine.hub import get_config
from mmengine.structures import InstanceData
from mmrotate.evaluation import eval_rbbox_map
from mmrotate.structures import RotatedBoxes

from tools.benchmarks.peers import inputs
from tools.benchmarks.peers.stepping import plain_step

STOCK = {
    "faster_rcnn": "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "fcos": "mmdet::fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py",
    "retinanet": "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py",
    "rotated_retinanet": "mmrotate::rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py",
}


def step(model, objects, device):
    mmdet.utils.register_all_modules(False)
    mmrotate.utils.register_all_modules(False)
    config = get_config(STOCK[model]).model
    config.backbone.update(depth=18, init_cfg=None, norm_cfg={"type": "BN", "requires_grad": False})
    config.neck.in_channels = [64, 128, 256, 512]
    with DefaultScope.overwrite_default_scope(STOCK[model].partition("::")[0]):
        network = MODELS.build(config)
    network.init_weights()
    network.to(device).train()
    batch = [[torch.tensor(field) for field in image] for image in inputs.training_batch(model, objects)]
    images = [pixels.permute(2, 0, 1).contiguous() for pixels, _, _ in batch]

    def loss():
        samples = [DetDataSample(metainfo={"img_shape": (inputs.SIDE, inputs.SIDE)}) for _ in batch]
        for sample, (_, boxes, labels) in zip(samples, batch, strict=True):
            boxes = RotatedBoxes(boxes) if model.startswith("rotated") else boxes
            sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
        data = network.data_preprocessor({"inputs": images, "data_samples": samples}, True)
        return network.parse_losses(network(**data, mode="loss"))[0]

    return plain_step(network, loss, device)


def predict(config, weights, images, device):
    mmdet.utils.register_all_modules()
    model = init_detector(config, weights, palette="random", device=device)
    return lambda: sum(int((each.pred_instances.scores >= 0.3).sum()) for each in inference_detector(model, images))


def rotated_ap(images=None):
    truth, found = [], []
    for boxes, labels, detections, guesses, scores in inputs.rotated_images()[:images]:
        truth.append({"bboxes": boxes, "labels": labels, "bboxes_ignore": boxes[:0], "labels_ignore": labels[:0]})
        rows = np.column_stack([detections, scores])
        found.append([rows[guesses == label] for label in range(15)])
    return lambda: eval_rbbox_map(found, truth, logger="silent", nproc=int(os.environ["OMP_NUM_THREADS"]))[0]
