"""The recipe that is fitted to a survey. No model runs here."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from data.labelled import voc_tree

from toolbox.config import load_config
from toolbox.data.seeding import Draw
from toolbox.data.synthetic import write_scenes
from toolbox.data.transforms import Pipeline
from toolbox.engine.builder import Builder
from toolbox.errors import InputError
from toolbox.tasks import task_named
from toolbox.tasks.detection import DetectionDataset
from toolbox.tasks.detection.before_training import misfits
from toolbox.tasks.detection.fine_tuning import plan_fine_tuning
from toolbox.tasks.detection.rules import plan_detector
from toolbox.tasks.detection.survey import Survey, survey
from toolbox.tasks.plans import Request, Start

ASKED = Request("data", None, None, 900, "accuracy", None, True, 120)
PHOTOS = Survey(
    400, 100, 3000, (640, 480), 10**8, (25, 60), (150, 300), 0.2, 0, 0.3, 50, ("a", 0.3), True, True, (), ()
)
SCENES = replace(
    PHOTOS, images=30, image_size=(4000, 4000), sizes=(40, 70), lengths=(120, 160), cover=0.01, has_up=False
)
RADAR = replace(PHOTOS, sizes=(12, 24), lengths=(100, 180), cover=0.02, turned=0.8, colourful=False, has_up=False)


def fitted(data, rotated=False, **asked):
    return plan_detector(data, replace(ASKED, **asked), rotated).config()


def steps(config, kind):
    return [step for step in config["train_dataloader"]["dataset"]["pipeline"] if step["type"] == kind]


def seen_size(config):
    return max(config["val_dataloader"]["dataset"]["pipeline"][0]["scale"])


@pytest.mark.parametrize("asked", [{}, {"seconds": 60}, {"prefer": "speed"}, {"on_cpu": False, "gflops": 50_000}])
@pytest.mark.parametrize(("data", "rotated"), [(PHOTOS, False), (PHOTOS, True), (SCENES, False), (RADAR, True)])
def test_the_text_is_the_config_and_it_builds(data, rotated, asked, tmp_path):
    plan = plan_detector(replace(data, rarest=("a\nimport os", 0.001)), replace(ASKED, **asked), rotated)
    (tmp_path / "fitted.py").write_text(plan.text())
    assert load_config(tmp_path / "fitted.py") == plan.config()
    assert plan.text().count("#") >= len(plan.choices)
    with torch.device("meta"):
        Builder(plan.config()).check()


def test_photographs_get_the_transformer_unless_speed_is_preferred_or_its_tokens_do_not_fit():
    def backbone(*arguments, **asked):
        return fitted(*arguments, **asked)["model"]["backbone"]["type"]

    assert [backbone(PHOTOS), backbone(SCENES), backbone(RADAR)] == ["DINOv2", "ResNet", "ResNet"]
    assert backbone(PHOTOS, seconds=30) == "DINOv2"
    assert backbone(PHOTOS, prefer="speed") == "MobileNetV4"
    assert backbone(replace(PHOTOS, images=10**5)) == "ResNet"
    assert fitted(PHOTOS)["model"]["backbone"]["frozen"]
    assert not fitted(PHOTOS, on_cpu=False, gflops=50_000)["model"]["backbone"]["frozen"]


def test_more_time_buys_more_pixels_and_then_a_larger_model():
    for data in (PHOTOS, RADAR):
        assert seen_size(fitted(data, seconds=120)) < seen_size(fitted(data, seconds=900))
    assert [fitted(RADAR, seconds=seconds)["model"]["backbone"]["depth"] for seconds in (900, 36_000)] == [18, 50]


def test_large_images_are_seen_at_one_scale_in_training_windows_and_in_tiles():
    config = fitted(SCENES)
    pipeline, tile = Pipeline(config["train_dataloader"]["dataset"]["pipeline"]), config["val_cfg"]["tile"]
    zooms = [abs(pipeline.matrix((4000, 4000), Draw(0, position=n))[0, 0]) for n in range(200)]
    assert np.median(zooms) == pytest.approx(tile["scales"][0], rel=0.1)
    assert tile["overlap"] > 160 * tile["scales"][0] and steps(config, "RandomCrop")[0]["around_object"] > 0.5


def test_large_photographs_of_large_objects_are_seen_whole_at_any_resolution():
    config = fitted(replace(PHOTOS, image_size=(4000, 3000), sizes=(400, 600), cover=0.03), prefer="speed")
    assert not config["val_cfg"].get("tile") and 192 <= seen_size(config) <= 640


def test_hours_are_not_spent_on_the_few_tokens_of_each_image_that_memory_holds():
    many = replace(PHOTOS, images=10_000)
    assert [fitted(many, seconds=seconds)["model"]["backbone"]["type"] for seconds in (900, 30_000)] == [
        "DINOv2",
        "ResNet",
    ]


def test_flips_and_turns_are_only_those_that_the_data_allows():
    def allowed(data):
        config = fitted(data, True)
        return [way for step in steps(config, "RandomFlip") for way in step["direction"]], bool(
            steps(config, "RandomRotate")
        )

    assert allowed(RADAR) == (["horizontal", "vertical", "diagonal"], True)
    assert allowed(replace(RADAR, has_up=True)) == allowed(replace(RADAR, ended=("top",))) == (["horizontal"], False)
    assert allowed(replace(RADAR, sided=("left_door",))) == ([], False)


def test_crowded_labels_raise_the_threshold_of_nms():
    thresholds = [
        fitted(replace(PHOTOS, overlap=iou))["model"]["test_cfg"]["nms"]["iou_threshold"] for iou in (0, 0.55)
    ]
    assert thresholds == [0.5, 0.7]


def opened(root, **settings):
    train = DetectionDataset([], str(root), **settings)
    train.open_for_training(DetectionDataset([]))
    return train


@pytest.mark.parametrize(
    ("names", "sided", "ended"),
    [
        (("left_door", "RightDoor", "copyright"), {"left_door", "RightDoor"}, set()),
        (("thumbs up", "cup"), set(), {"thumbs up"}),
        (("b", "d", "p"), {"b", "d", "p"}, {"b", "d", "p"}),
        (("0", "1"), set(), set()),
    ],
)
def test_the_survey_finds_the_classes_that_a_flip_would_change(tmp_path, names, sided, ended):
    found = survey(opened(voc_tree(tmp_path, dict.fromkeys("abcdefghijkl", names))).truth, 1, None, False)
    assert (set(found.sided), set(found.ended), found.colourful) == (sided, ended, False)


def test_angles_are_learnt_where_boxes_are_turned_unless_the_task_says_otherwise(tmp_path, scenes):
    def box_type(data, learn=None):
        plan = task_named("detection").plan(replace(ASKED, data=str(data), learn=learn))
        return plan.config()["model"].get("box_type", "horizontal")

    turned = write_scenes(tmp_path, {"train": 6, "val": 1}, size=(96, 64), rotated=True)
    assert [box_type(turned), box_type(turned, "boxes"), box_type(scenes)] == ["rotated", "horizontal", "horizontal"]


def test_images_of_a_rare_class_come_more_often_and_cached_ones_are_the_same(tmp_path):
    root = voc_tree(tmp_path, {f"{number:02}": ("cat", "yak") if number < 2 else ("cat",) for number in range(40)})
    plain, cached = opened(root), opened(root, repeat_below=0.5, cache_mb=0.05)
    rare = [name for name in plain.truth.paths.tolist() if name.endswith(("00.jpg", "01.jpg"))]
    times = round((0.5 / (len(rare) / len(plain))) ** 0.5)
    assert len(cached) == len(plain) + len(rare) * (times - 1) > len(plain)
    assert cached.distinct() == len(plain)
    for index in [*range(len(cached))] * 2:
        own = plain.sample(plain.truth.paths.tolist().index(cached.name(index)))
        assert np.array_equal(cached.sample(index).image, own.image) and len(cached.sample(index).labels) == len(
            own.labels
        )


def test_a_config_that_does_not_suit_the_objects_is_told_from_one_that_does(tmp_path):
    truth = opened(write_scenes(tmp_path, {"train": 6, "val": 1}, size=(400, 300))).truth

    def said(*pipeline):
        return " ".join(misfits(truth, Pipeline(pipeline)))

    assert said({"type": "Resize", "scale": (400, 300)}) == ""
    assert "shrinks the usual object" in said({"type": "Resize", "scale": (40, 30)})
    assert "larger than the config's training windows" in said({"type": "RandomCrop", "crop_size": (16, 16)})


def test_tiles_overlap_by_the_objects_length_in_the_files_when_scenes_differ_in_size():
    tile = fitted(replace(SCENES, unscaled=((160, 280), (480, 640))))["val_cfg"]["tile"]
    assert tile["overlap"] > 640 * tile["scales"][0] and tile["scales"][0] < 0.25


def tuned(name, data, rotated=False, options=None, **asked):
    return plan_fine_tuning(data, replace(ASKED, **asked), Start("start.pth", load_config(name, options)), rotated)


@pytest.mark.parametrize("data", [PHOTOS, SCENES])
@pytest.mark.parametrize("name", ["detr_r50_coco", "dinov2_lite", "dinov2_s", "faster_rcnn_lite", "yolov3_lite"])
def test_a_recipe_around_a_trained_model_keeps_it_and_builds(name, data, tmp_path):
    plan, start = tuned(name, data), load_config(name)
    (tmp_path / "fitted.py").write_text(plan.text())
    config = load_config(tmp_path / "fitted.py")
    assert config == plan.config()
    assert config["model"].get("neck") == start["model"].get("neck")
    assert config["optim_wrapper"]["optimizer"]["lr"] <= start["optim_wrapper"]["optimizer"]["lr"]
    with torch.device("meta"):
        Builder(config).check()


@pytest.mark.parametrize("longest", [60, 160, 400, 900])
@pytest.mark.parametrize("size", [(1024, 768), (6000, 6000)])
def test_queries_train_on_windows_as_large_as_their_tiles_or_on_whole_images(size, longest):
    config = tuned("detr_r50_coco", replace(SCENES, image_size=size, lengths=(50, longest))).config()
    window, tile = max(steps(config, "RandomCrop")[-1]["crop_size"]), config["val_cfg"].get("tile")
    assert window == (tile["size"] if tile else seen_size(config)) <= 1280


def test_a_frozen_transformer_sees_scenes_in_windows_and_keeps_none_of_their_tokens():
    config = tuned("dinov2_lite", SCENES).config()
    assert config["val_cfg"]["tile"] and config["model"]["backbone"]["cache_mb"] == 0


def test_a_trained_model_that_cannot_turn_says_so():
    assert "built for horizontal boxes" in tuned("fcos_lite", RADAR, True).reason
    with pytest.raises(InputError, match="built for horizontal boxes"):
        tuned("fcos_lite", RADAR, True, learn="rotated")


def test_a_key_of_a_strangers_checkpoint_stays_text(tmp_path):
    plan = tuned("fcos_lite", PHOTOS, options={"model.head": {"a=exit(), b": float("inf")}})
    (tmp_path / "fitted.py").write_text(plan.text())
    assert load_config(tmp_path / "fitted.py")["model"]["head"]["a=exit(), b"] == float("inf")


def test_what_an_earlier_fit_chose_for_other_data_does_not_bind_the_next():
    earlier = {"model.head.max_queries": 114, "model.backbone.frozen_stages": 4}
    config = tuned("detr_r50_coco", replace(PHOTOS, fields=("mask",)), options=earlier, on_cpu=False).config()
    head, backbone = (config["model"][part] for part in ("head", "backbone"))
    assert (head["max_queries"], backbone["frozen_stages"], backbone["out_indices"]) == (None, 1, (1, 3))
    assert config["val_dataloader"]["batch_size"] == 1
    assert config["optim_wrapper"]["paramwise_cfg"]["custom_keys"]["fields.mask."] == {"lr_mult": 20}
    boxes_again = plan_fine_tuning(PHOTOS, ASKED, Start("start.pth", config), False).config()
    assert "fields.mask." not in boxes_again["optim_wrapper"]["paramwise_cfg"]["custom_keys"]
    assert boxes_again["model"]["fields"] == {"mask": None}
