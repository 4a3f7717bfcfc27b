"""One body of tests for every shipped config. A new config is covered by being there."""

import pytest
import torch
from configs.narrow import DETECTORS, LITE, QUERY_HEADS, narrow

import toolbox
from toolbox.config import config_text, load_config, shipped_configs
from toolbox.data.synthetic import write_scenes
from toolbox.engine.builder import Builder
from toolbox.testing import check_config, check_training_step, example_batch


def test_every_family_has_a_lite_recipe_a_full_one_and_a_readme():
    for folder in {file.parent for file in shipped_configs().values()}:
        assert (folder / f"{folder.name}_lite.py").exists() or folder.name in ("detr", "rtdetr")  # D-FINE's serves
        assert [file for file in folder.glob("*.py") if not file.stem.endswith(("_lite", "_demo"))]
        assert all(file.stem in (folder / "README.md").read_text() for file in folder.glob("*.py"))


@pytest.mark.parametrize("name", sorted(shipped_configs()))
def test_it_builds_at_full_size_and_survives_being_written_out(name, tmp_path):
    recipe = Builder(load_config(name))
    with torch.device("meta"):  # drawing real weights would take most of the time
        recipe.check()
    (tmp_path / "again.py").write_text(config_text(recipe.config))
    assert load_config(tmp_path / "again.py") == recipe.config


@pytest.mark.parametrize("name", [name for name in DETECTORS if name not in LITE])
def test_a_full_recipe_takes_steps_on_any_batch(name):
    check_training_step(name, narrow(name))


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in LITE else pytest.mark.long) for n in DETECTORS])
def test_a_detector_takes_steps_on_any_batch_and_suits_a_gpu(name):
    check_config(name, narrow(name))


# Their heads also learn in their rotated forms, or on DINOv2.
LIKE_ANOTHER = ("dfine_lite", "faster_rcnn_lite", "fcos_lite", "retinanet_lite", "rtmdet_lite")


@pytest.mark.parametrize(  # the scenes have no masks
    "name", [pytest.param(n, marks=pytest.mark.long if n in LIKE_ANOTHER else ()) for n in LITE if "mask" not in n]
)
def test_a_lite_config_fits_a_few_images(name, tmp_path):
    rotated = load_config(name)["model"].get("box_type") == "rotated"
    data = write_scenes(tmp_path / "data", {"train": 2}, size=(128, 96), rotated=rotated)
    resize = [{"type": "Resize", "scale": (128, 96)}]
    options = {
        "train_dataloader": {"num_workers": 0, "dataset": {"pipeline": resize}},
        "val_dataloader": {"num_workers": 0, "dataset": {"pipeline": resize}},
        "default_hooks": {"visualization": None, "checkpoint": {"interval": 1000}},
    }
    iters = 200 if name == "rotated_rtmdet_lite" else 90  # its box loss is slow to move a box that is far off
    result = toolbox.train(
        name, data, tmp_path / "run", val_split="train", iters=iters, batch_size=2, cfg_options=options
    )
    assert result.metrics["AP50"] > 0.9


def replaced(**spec):
    return {"_delete_": True, **spec}


SWAPS = {
    "resnet-v1d": {"model.backbone": replaced(type="ResNetV1d", depth=50, base_channels=8)},
    "timm": {"model.backbone": replaced(type="TIMMBackbone", model_name="mobilenetv3_small_050")},
    "timm-transformer": {
        "model.backbone": replaced(type="TIMMBackbone", model_name="swin_tiny_patch4_window7_224"),
        "model.backbone.model_args": {"depths": (1, 1, 1, 1)},
    },
    "neck": {"model.neck": replaced(type="ChannelMapper", out_channels=16)},
    "no-neck": {"model.neck": None, "model.backbone.out_indices": [1]},
    "max-iou": {"model.train_cfg.assigner": replaced(type="MaxIoUAssigner")},
    "atss": {"model.train_cfg.assigner": replaced(type="ATSSAssigner")},
    "fcos-assigner": {"model.train_cfg.assigner": replaced(type="FCOSAssigner", center_sampling=False)},
    "cross-entropy": {"model.head.loss_cls": replaced(type="CrossEntropyLoss")},
    **{
        loss: {"model.head.loss_bbox": replaced(type=loss)}
        for loss in ("L1Loss", "SmoothL1Loss", "IoULoss", "IoUSmoothL1Loss", "KLDLoss")
    },
}


TWO_STAGE_SWAPS = {
    **{name: SWAPS[name] for name in ("resnet-v1d", "timm", "neck", "no-neck")},
    "atss": {"model.train_cfg.rpn.assigner": replaced(type="ATSSAssigner")},
    "atss-on-rois": {"model.train_cfg.rcnn.assigner": replaced(type="ATSSAssigner")},
    "focal-and-iou": {
        "model.rpn_head": {"loss_cls": replaced(type="FocalLoss"), "loss_bbox": replaced(type="IoULoss")},
        "model.roi_head.branches.more": {"loss_cls": replaced(type="FocalLoss"), "loss_bbox": replaced(type="KLDLoss")},
    },
}


YOLO_SWAPS = {
    **{name: SWAPS[name] for name in ("resnet-v1d", "timm", "neck", "no-neck", "max-iou", "atss", "IoULoss")},
    "darknet": {"model.backbone": replaced(type="Darknet", base_channels=4)},
    "softmax": {"model.head.loss_cls": replaced(type="CrossEntropyLoss", use_sigmoid=False)},
    "rotated": {"model.box_type": "rotated", "model.head.loss_bbox": replaced(type="KLDLoss")},
}


RTMDET_SWAPS = {
    **{name: SWAPS[name] for name in ("timm", "neck", "no-neck", "cross-entropy", "L1Loss", "IoULoss")},
    # On two levels, its threshold can lie above every one of a small object's IoUs.
    "atss": {"model.train_cfg.assigner": replaced(type="ATSSAssigner", match_low_quality=True)},
    "cspnext": {"model.backbone": replaced(type="CSPNeXt", deepen_factor=0.1, widen_factor=0.125)},
}

VIT_SWAPS = {
    "no-neck": SWAPS["no-neck"] | {"model.backbone.detail_channels": 0},
    "fine-tuned": {"model.backbone.frozen": False, "model.backbone.cache_mb": 0},
    "fcos": {"model.head": replaced(type="FCOSHead"), "model.train_cfg": None},
    "retina": {"model.head": replaced(type="RetinaHead"), "model.train_cfg": None},
}

QUERY_SWAPS = {
    "timm": SWAPS["timm"] | {"model.neck": replaced(type="HybridEncoder", out_channels=32), "model.head.num_points": 2},
    "focal": {"model.head.loss_cls": replaced(type="FocalLoss"), "model.head.bbox_coder": None},
    "kld": {
        "model.head.loss_iou": replaced(type="KLDLoss"),
        "model.train_cfg": replaced(assigner={"type": "HungarianAssigner", "iou_cost": {"type": "KLDLoss"}}),
    },
    "rt-detr": {"model.head.type": "RTDETRHead"},
}


def swaps_for(name):
    model = load_config(name)["model"]
    if model.get("head", {}).get("type") in QUERY_HEADS:
        return QUERY_SWAPS
    if model["type"] == "RTMDet":
        return RTMDET_SWAPS
    if model["backbone"]["type"] == "DINOv2":
        return VIT_SWAPS
    return TWO_STAGE_SWAPS if "roi_head" in model else YOLO_SWAPS if model["type"] == "YOLOV3" else SWAPS


@pytest.mark.parametrize(
    ("name", "swap"),
    [pytest.param(name, swap, id=f"{name}-{label}") for name in LITE for label, swap in swaps_for(name).items()],
)
def test_swapping_a_part_takes_only_a_config(name, swap):
    model = Builder(load_config(name, narrow(name) | swap)).model({"classes": ["a", "b", "c"]})
    batch = example_batch((5, 2), model.box_type)
    losses = model(**model.data_preprocessor(batch), mode="loss")
    sum(losses.values()).backward()
    losses.pop("loss_distil", None)  # at first all layers agree
    assert all(0 < loss < float("inf") for loss in losses.values())
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    with torch.no_grad():
        assert [found.boxes.shape[1] for found in model.eval().predict(batch)] == [model.box_type.dim] * 2
