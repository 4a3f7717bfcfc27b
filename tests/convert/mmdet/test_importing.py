import argparse
import json
import os
import sys

import numpy as np
import pytest
import torch
from convert.mmdet import foreign
from runs import stored

import toolbox
from toolbox.config import load_config
from toolbox.convert.mmdet.reading import read_config
from toolbox.data.io.images import find_images
from tools.agreement import small


@pytest.fixture
def imported(tbx, tmp_path):
    """Imports a small model, and returns the config that was written and the log."""

    def run(family, changes=None, status=0, **details):
        found, _, log = tbx("import", *foreign.write(tmp_path, family, changes, **details), tmp_path / "out.pth")
        assert found == status, log
        assert (tmp_path / "out.pth").exists() == (status == 0)
        return (load_config(tmp_path / "out_config.py") if status == 0 else None), log

    return run


def step(kind, **options):
    return {"type": kind, **options}


def test_data_pipeline_optimizer_and_schedule_are_carried_over(imported):
    resize = step("mmdet.Resize", scale=(600, 400), keep_ratio=True)
    years = [
        step(
            "VOCDataset", data_root="data/VOCdevkit/", ann_file=f"{year}/ImageSets/Main/trainval.txt", pipeline=[resize]
        )
        for year in ("VOC2007", "VOC2012")
    ]
    dataset = step("RepeatDataset", _delete_=True, times=3, dataset=step("ConcatDataset", datasets=years))
    changes = {
        "train_dataloader": {"batch_size": 4, "num_workers": 2, "dataset": dataset},
        "train_cfg": {"max_epochs": 4},
        "optim_wrapper": {
            "accumulative_counts": 2,
            "optimizer": {"lr": 0.02, "momentum": 0.9},
            "clip_grad": {"max_norm": 35},
            "paramwise_cfg": {"custom_keys": {"bbox_head": {"lr_mult": 2}}},
        },
        "param_scheduler": [step("LinearLR", end=500, by_epoch=False), step("MultiStepLR", milestones=[3], gamma=0.1)],
        "val_evaluator": step("VOCMetric", metric="mAP", eval_mode="area"),
    }
    config, log = imported("retinanet", changes)

    data = config["train_dataloader"]["dataset"]
    assert (data["data_root"], data["split"]) == ("data/VOCdevkit@voc", "VOC2007/trainval+VOC2012/trainval")
    assert data["pipeline"] == [
        step("ShiftBoxes", offset=(-1, -1)),
        step("Resize", interpolation="bilinear", scale=(600, 400)),
    ]
    assert (config["global_batch_size"], config["max_batch_per_device"]) == (8, 4)
    assert config["train_cfg"] == {"max_epochs": 12, "val_interval": 3}
    assert config["param_scheduler"] == [
        step("LinearLR", end=250, by_epoch=False),
        step("MultiStepLR", milestones=[9], gamma=0.1, by_epoch=True),
    ]
    assert config["optim_wrapper"] == {
        "optimizer": step("SGD", lr=0.02, momentum=0.9),
        "paramwise_cfg": {"custom_keys": {"head": {"lr_mult": 2}}},
        "clip_grad": {"max_norm": 35},
    }
    assert config["val_evaluator"] == step("VOCMetric", eval_mode="area")
    assert "warning" not in log


def test_the_switch_of_pipelines_becomes_a_final_stage(imported):
    pad = step("Pad", size=(64, 64), pad_val={"img": (114, 114, 114)})
    first = [
        step("CachedMosaic", img_scale=(32, 32), max_cached_images=20),
        pad,
        step("CachedMixUp", ratio_range=(1.0, 1.0)),
    ]
    changes = {"train_dataloader": {"dataset": {"pipeline": first}}, "train_cfg": {"max_epochs": 10}}
    config, _ = imported(
        "rtmdet", changes | {"custom_hooks": [step("PipelineSwitchHook", switch_epoch=8, switch_pipeline=[pad])]}
    )
    data, ours = config["train_dataloader"]["dataset"], step("Pad", size=(64, 64), pad_val=114)
    assert data["pipeline"] == [step("Mosaic", img_scale=(32, 32)), ours, step("MixUp")]
    assert data["final_stage"] == {"fraction": 0.2, "pipeline": [ours]}


@pytest.mark.parametrize(
    ("family", "changes", "place"),
    [
        ("fcos", {"model": {"backbone": {"type": "ResNeXt"}}}, "model.backbone.type: ResNeXt"),
        ("fcos", {"model": {"backbone": {"dcn": {"type": "DCN"}}}}, "model.backbone.dcn"),
        ("fcos", {"model": {"neck": {"novelty": 1}}}, "model.neck.novelty"),
        ("fcos", {"model": {"bbox_head": {"strides": [4, 8, 16, 32, 64]}}}, "strides, (4, 8, 16, 32, 64)"),
        ("fcos", {"model": {"test_cfg": {"nms": {"type": "soft_nms"}}}}, "model.test_cfg.nms.type: soft_nms"),
        ("fcos", {"test_dataloader": {"dataset": {"pipeline": [step("CLAHE")]}}}, "pipeline.0.type: CLAHE"),
        ("fcos", {"test_dataloader": None}, "test_dataloader: the config has none"),
        ("fcos", {"model": {"bbox_head": {"num_classes": "3"}}}, "num_classes: expected a whole number"),
        ("fcos", {"model": {"bbox_head": {"strides": []}}}, "bbox_head.strides: []"),
        ("fcos", {"model": {"bbox_head": {"regress_ranges": [[], []]}}}, "bbox_head.regress_ranges"),
        ("fcos", {"test_dataloader": {"dataset": {"pipeline": [step("Resize", scale=[[1, 2], [3]])]}}}, "0.scale"),
        ("fcos", {"test_dataloader": {"dataset": {"pipeline": [step("Pad", pad_val={"img": [[1]]})]}}}, "0.pad_val"),
        ("faster_rcnn", {"model": {"roi_head": {"mask_head": {"type": "CoarseMaskHead"}}}}, "model.roi_head.mask_head"),
        ("retinanet", {"model": {"bbox_head": {"loss_cls": {"use_sigmoid": False}}}}, "loss_cls.use_sigmoid"),
        ("rotated_fcos", {"model": {"bbox_head": {"angle_coder": {"type": "CSLCoder"}}}}, "angle_coder.type: CSLCoder"),
        ("oriented_rcnn", {"model": {"rpn_head": {"bbox_coder": {"angle_version": "oc"}}}}, "angle_version: 'oc'"),
    ],
)
def test_what_would_change_predictions_is_refused_by_name(imported, family, changes, place):
    _, log = imported(family, changes, status=2)
    assert place in log and log.count("error:") == 1


@pytest.mark.parametrize(
    ("changes", "place"),
    [
        ({"model": {"bbox_head": {"loss_bbox": step("BalancedL1Loss")}}}, "loss_bbox.type: BalancedL1Loss"),
        ({"model": {"train_cfg": {"assigner": {"ignore_iof_thr": 0.5}}}}, "assigner.ignore_iof_thr"),
        ({"train_dataloader": {"dataset": {"pipeline": [step("Albu", transforms=[])]}}}, "pipeline.0.type: Albu"),
        ({"custom_hooks": [step("SyncNormHook")]}, "custom_hooks.0.type: SyncNormHook"),
        ({"optim_wrapper": {"optimizer": {"type": "Lion"}}}, "optimizer.type: Lion"),
        ({"optim_wrapper": {"paramwise_cfg": {"custom_keys": {"norm": {"decay_mult": 0}}}}}, "custom_keys.norm"),
        ({"val_evaluator": {"metrics": [step("DOTAMetric", iou_thrs=0.75)]}}, "metrics.0.iou_thrs"),
        ({"auto_scale_lr": {"base_batch_size": 16}}, "auto_scale_lr.base_batch_size"),
    ],
)
def test_what_affects_only_training_is_reported(imported, changes, place):
    _, log = imported("retinanet", changes)
    assert place in log and log.count("Training will differ") == 1


def test_other_spellings_mean_the_same(imported):
    usual, _ = imported("retinanet")
    anchors = {"strides": [(stride, stride) for stride in small.STRIDES]}
    model = {"bbox_head": {"anchor_generator": anchors}, "test_cfg": {"nms": {"_delete_": True, "iou_thr": 0.3}}}
    assert imported("retinanet", {"model": model})[0] == usual


def test_a_class_in_place_of_a_name_does_not_cost_the_rest_of_its_section(tbx, tmp_path):
    _, checkpoint = foreign.write(tmp_path, "fcos")
    text = "import torch\n_base_ = 'fcos.py'\noptim_wrapper = dict(optimizer=dict(type=torch.optim.AdamW, lr=0.5))"
    (tmp_path / "child.py").write_text(text)
    assert tbx("import", tmp_path / "child.py", checkpoint, tmp_path / "out.pth")[0] == 0
    assert stored(tmp_path, "out.pth")["config"]["optim_wrapper"]["optimizer"] == step("AdamW", lr=0.5)


def test_classes_are_numbered_as_in_the_coco_file(imported, tmp_path):
    changes = {"train_dataloader": {"dataset": {"data_root": str(tmp_path), "ann_file": "labels.json"}}}
    assert "could not be checked" in imported("fcos", changes)[1]
    categories = [{"id": number, "name": name} for number, name in enumerate("cdab")]
    (tmp_path / "labels.json").write_text(json.dumps({"images": [], "annotations": [], "categories": categories}))
    imported("fcos", changes)
    assert stored(tmp_path, "out.pth")["facts"]["classes"] == ["c", "a", "b"]


def test_every_tensor_is_accounted_for(imported):
    tensors = foreign.weights("retinanet")
    tensors["neck.extra.weight"] = tensors.pop("bbox_head.retina_reg.bias")
    _, log = imported("retinanet", tensors=tensors, status=2)
    assert "1 missing: head.retina_reg.bias" in log and "1 left over: neck.extra.weight" in log


def test_a_file_from_2020_has_other_names_and_another_format(imported, tmp_path):
    imported("fcos")
    expected = stored(tmp_path, "out.pth")["state_dict"]
    old = {
        f"module.{name.replace('bbox_head.conv_', 'bbox_head.fcos_')}": value
        for name, value in foreign.weights("fcos").items()
        if "num_batches" not in name
    }
    imported("fcos", tensors=old, meta={"CLASSES": ("x", "y", "z")}, _use_new_zipfile_serialization=False)
    again = stored(tmp_path, "out.pth")
    assert again["facts"]["classes"] == ["x", "y", "z"]
    assert again["state_dict"].keys() == expected.keys()
    assert all(torch.equal(again["state_dict"][name], value) for name, value in expected.items())


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("zipped", [True, False])
def test_no_pickled_code_and_no_stored_config_runs(imported, tbx, tmp_path, scenes, zipped):
    marker = tmp_path / "ran"
    meta = {"hook": MakesAFolder(marker), "log": np.arange(3.0), "args": argparse.Namespace(a={1, 2})}
    meta["cfg"] = f"import os\nos.mkdir({str(marker)!r})"
    imported("fcos", meta=meta, _use_new_zipfile_serialization=zipped)
    status, _, log = tbx("predict", tmp_path / "fcos.pth", find_images(scenes)[0], "--json")
    assert status == 2 and "not plain data" in log
    assert not marker.exists()


def test_configs_are_read_by_mmengines_rules(tmp_path, monkeypatch):
    (stock := tmp_path / "site/mmdet/.mim/configs").mkdir(parents=True)
    (tmp_path / "site/mmdet/__init__.py").write_text("raise SystemExit('it was imported')")
    (stock / "base.py").write_text("size = 3\nmodel = dict(a=dict(x=1, y=2), b=dict(x=1), c=[1])")
    (tmp_path / "mine.py").write_text(
        "import os\n_base_ = ['mmdet::base.py']\n_base_.model.c = [2]\n"
        "model = dict(a=dict(y={{_base_.size}}), b=dict(_delete_=True, z=0))\n"
        "where = '{{$DATA_HERE:nowhere}}/{{$NOT_SET:images}}/{{fileBasenameNoExtension}}'\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("DATA_HERE", "/mnt")
    expected = {"size": 3, "model": {"a": {"x": 1, "y": 3}, "b": {"z": 0}, "c": [2]}, "where": "/mnt/images/mine"}
    assert read_config(tmp_path / "mine.py", None) == (expected, False)
    assert "mmdet" not in sys.modules


def test_without_mmdetection_the_config_in_the_checkpoint_stands_in_for_a_base(tbx, tmp_path):
    (config := tmp_path / "mine.py").write_text("_base_ = 'mmdet::a/b.py'\nmodel = dict(test_cfg=dict(max_per_img=7))")
    status, _, log = tbx("import", config, foreign.write(tmp_path, "fcos")[1], tmp_path / "out.pth")
    assert status == 2 and "'mmdet::a/b.py' cannot be found" in log and "work directory" in log

    _, checkpoint = foreign.write(tmp_path, "fcos", meta={"cfg": small.text(small.config("fcos"))})
    assert tbx("import", config, checkpoint, tmp_path / "out.pth")[0] == 0
    assert stored(tmp_path, "out.pth")["config"]["model"]["test_cfg"]["max_per_img"] == 7


def test_a_config_for_mmdetection_2_says_what_to_use(tbx, tmp_path):
    config, checkpoint = foreign.write(tmp_path, "fcos")
    config.write_text("model = dict(type='FCOS')\ndata = dict(samples_per_gpu=2)")
    status, _, log = tbx("import", config, checkpoint, tmp_path / "out.pth")
    assert status == 2 and "MMDetection 3" in log


def test_a_checkpoint_that_holds_its_config_predicts_as_it_does_after_import(imported, tbx, tmp_path, scenes):
    imported("faster_rcnn", meta={"cfg": small.text(small.config("faster_rcnn"))})
    direct, converted = (
        json.loads(tbx("predict", tmp_path / name, find_images(scenes)[0], "--json", "--score-thr", 0.05)[1])
        for name in ("faster_rcnn.pth", "out.pth")
    )
    assert direct["detections"] and direct == converted


@pytest.mark.parametrize("start", [None, "rtmdet.pth"])
def test_the_written_config_fine_tunes_from_our_file_or_from_theirs(imported, tmp_path, scenes, start):
    plain = {"dataset": {"metainfo": None}}
    imported("rtmdet", {"train_dataloader": plain, "optim_wrapper": {"optimizer": {"lr": 0.01}}})
    options = {"default_hooks.visualization": None, "train_dataloader.num_workers": 0, "val_dataloader.num_workers": 0}
    start = start and tmp_path / start
    toolbox.train(tmp_path / "out_config.py", scenes, tmp_path / "run", iters=2, load_from=start, cfg_options=options)
    before, after = (
        stored(tmp_path, name)["state_dict"]["neck.out_convs.0.conv.weight"] for name in ("out.pth", "run/last.pth")
    )
    assert 0 < (after - before).norm() < 0.2 * before.norm()


def test_an_edited_config_is_not_replaced(imported, tbx, tmp_path):
    imported("rtmdet")
    imported("rtmdet")
    config = tmp_path / "out_config.py"
    config.write_text(edited := config.read_text() + "seed = 3\n")
    status, _, log = tbx("import", *foreign.write(tmp_path, "rtmdet", None), tmp_path / "out.pth")
    assert (status, config.read_text()) == (2, edited)
    assert "would replace out_config.py" in log
