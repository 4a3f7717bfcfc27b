"""Runs in the peer's environment: `python -m tools.agreement.peer FOLDER NAME...`.

For each FOLDER/NAME.py it builds the model, randomises it, and writes NAME.pth and its numbers, NAME.npz.
"""

import json
import re
import sys
import warnings
from pathlib import Path

import mmdet.utils
import mmrotate.utils
import numpy as np
import shapely
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox2roi, get_box_tensor
from mmengine import Config, DefaultScope, MessageHub, MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import save_checkpoint
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes
from mmrotate.structures.bbox import rbox2qbox

from tools.agreement import cases

# The spread and the mean of a layer's outputs: enough detections, of plausible sizes. Other layers get 1 and 0.
OUTPUTS = {
    r"(retina|conv|rtm)_cls": (1.0, -4.0),
    r"retina_reg|rtm_ang|conv_angle": (0.3, 0.0),
    r"rpn_reg": (0.1, 0.0),  # proposals wholly outside the image would tie, and either might survive NMS
    r"conv_reg": (0.5, 2.5),
    r"rtm_reg": (0.3, 0.7),
    r"convs_pred": (0.8, -0.5),
    r"fc_cls": (2.0, 0.0),
    r"conv_logits": (3.0, 0.0),
}


@MODELS.register_module()
class ShapelyIoULoss(torch.nn.Module):
    """Takes the place of RotatedIoULoss, whose operator needs CUDA."""

    def __init__(self, mode="log", loss_weight=1.0):
        super().__init__()
        self.mode, self.loss_weight = mode, loss_weight

    def forward(self, predicted, target, weight, avg_factor):
        a, b = (shapely.polygons(rbox2qbox(boxes.double()).view(-1, 4, 2).numpy()) for boxes in (predicted, target))
        shared = shapely.area(shapely.intersection(a, b)) * (predicted[:, 2:4] > 0).all(1).numpy()
        iou = torch.tensor(shared / (shapely.area(a) + shapely.area(b) - shared)).clamp(min=1e-6)
        return self.loss_weight * ((-iou.log() if self.mode == "log" else 1 - iou) * weight).sum() / avg_factor


def data_of(family):
    inputs, samples = [], []
    for pixels, boxes, labels in cases.batch(family):
        inputs.append(torch.from_numpy(pixels[..., ::-1].copy()).permute(2, 0, 1))
        shapes = dict.fromkeys(("img_shape", "ori_shape"), pixels.shape[:2])
        sample = DetDataSample(metainfo=shapes | {"scale_factor": (1.0, 1.0)})
        boxes = RotatedBoxes(torch.tensor(boxes)) if cases.is_rotated(family) else torch.tensor(boxes)
        sample.gt_instances = InstanceData(bboxes=boxes, labels=torch.tensor(labels))
        samples.append(sample)
    return {"inputs": inputs, "data_samples": samples}


def randomise(model, data):
    """Scales each layer on a real pass, so that values neither vanish nor explode. Returns how to repeat it."""
    tensors, first_names, recipe = model.state_dict(keep_vars=True), {}, {}
    for name, value in tensors.items():
        mean = next((mean for pattern, (_, mean) in OUTPUTS.items() if re.search(pattern, name)), 0.0)
        gain = 0.3 if re.search(r"bn3\.weight|res\d+\.conv2\.bn\.weight", name) else 1.0  # ends a residual branch
        positive = value.ndim < 2 and name.endswith(("weight", "running_var", "scale"))
        scale, offset = (1.0, 0.0) if value.ndim > 1 else (0.1 * gain, gain) if positive else (0.1, mean)
        recipe[name] = [first_names.setdefault(id(value), name), list(value.shape), scale, offset]
        value.data.copy_(torch.from_numpy(cases.tensor(*recipe[name])))

    def rescale(layer, inputs, output):
        name = first_names.pop(id(layer.weight), None)
        if name is None:  # a layer that several levels share
            return None
        wanted = next((spread for pattern, (spread, _) in OUTPUTS.items() if re.search(pattern, name)), 1.0)
        scale = float(f"{wanted / output.std():.2g}")
        for entry in recipe.values():
            entry[2] = scale if entry[0] == name else entry[2]
        layer.weight.data.copy_(torch.from_numpy(cases.tensor(*recipe[name])))
        return layer.forward(*inputs)

    layers = [
        layer
        for layer in model.modules()
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear)
    ]
    hooks = [layer.register_forward_hook(rescale) for layer in layers]
    model(**data, mode="tensor")
    for hook in hooks:
        hook.remove()
    return recipe


def flat(levels, width):
    return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in levels], 1)


def head_outputs(model, data):
    """Flat over the levels, with distances in strides."""
    maps = model.extract_feat(data["inputs"])
    head = model.rpn_head if hasattr(model, "rpn_head") else model.bbox_head
    kind, (first, *others) = type(head).__name__, head(maps)
    if kind == "YOLOV3Head":
        codes, objectness, logits = flat(first, head.num_attrib).split([4, 1, head.num_classes], 2)
        return {"logits": logits, "codes": codes, "objectness": objectness[..., 0]}
    out = {"logits": flat(first, head.cls_out_channels)}
    if "FCOS" in kind:
        out["centerness"] = flat(others.pop(), 1)
    if "FCOS" in kind or "RTMDet" in kind:
        sides = flat([x / stride for x, (stride, _) in zip(others[0], head.prior_generator.strides, strict=True)], 4)
        return out | {"codes": torch.cat([sides, *(flat(angles, 1) for angles in others[1:])], 2)}
    out["codes"] = flat(others[0], head.bbox_coder.encode_size)
    if "RPN" in kind:
        rois = [get_box_tensor(each.bboxes)[: cases.ROIS] for each in head.predict(maps, data["data_samples"])]
        second, shape = model.roi_head._bbox_forward(maps, bbox2roi(rois)), (len(rois), cases.ROIS, -1)
        out |= {"rois": torch.stack(rois), "roi_logits": second["cls_score"].view(shape)}
        out["roi_codes"] = second["bbox_pred"].view(shape)
    return out


@torch.no_grad()
def measure(folder, name):
    config = Config.fromfile(folder / f"{name}.py")
    text, family = config.pretty_text, name.removeprefix("small_")
    box_loss = config.model.get("bbox_head", {}).get("loss_bbox", {"type": "RotatedIoULoss"})
    if cases.is_rotated(family) and "rcnn" not in family and "retinanet" not in family:
        config.model.bbox_head.loss_bbox = {**box_loss, "type": "mmdet.ShapelyIoULoss"}
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = revert_sync_batchnorm(MODELS.build(config.model)).eval()
    recipe = randomise(model, model.data_preprocessor(data_of(family)))

    # With pickled objects, as a run leaves it.
    hub = MessageHub.get_instance(name)
    hub.update_scalar("loss", 1.0)
    content = {"meta": {"cfg": text}, "state_dict": model.state_dict(), "message_hub": hub.state_dict()}
    save_checkpoint(content, str(folder / f"{name}.pth"))

    data = model.data_preprocessor(data_of(family))
    numbers = {f"head/{key}": value for key, value in head_outputs(model, data).items()}
    for image, sample in enumerate(model.predict(data["inputs"], data["data_samples"], rescale=False)):
        found = sample.pred_instances
        columns = get_box_tensor(found.bboxes), found.scores[:, None], found.labels[:, None]
        numbers[f"detections/{image}"] = torch.cat(columns, 1)
        numbers |= {f"masks/{image}": found.masks} if "masks" in found else {}
    if "mask" not in family:  # whose targets are drawn in another way
        losses = model.train()(**model.data_preprocessor(data_of(family), True), mode="loss")
        numbers |= {f"loss/{k}": v for k, v in model.parse_losses(losses)[1].items() if k.startswith("loss_")}
    np.savez(folder / f"{name}.npz", **{key: value.numpy() for key, value in numbers.items()})
    (folder / f"{name}.json").write_text(json.dumps(recipe))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    MMLogger.get_instance("agreement", log_level="ERROR")
    mmdet.utils.register_all_modules(False)
    mmrotate.utils.register_all_modules(False)
    for each in sys.argv[2:]:
        measure(Path(sys.argv[1]), each)
