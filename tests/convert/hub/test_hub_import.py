"""A hub model wherever a checkpoint goes, and what cannot be one."""

import json
import shutil

import pytest
import torch
from convert.hub.saved import save
from runs import stored

import toolbox
from toolbox.apis import fitting
from toolbox.config import load_config
from toolbox.convert import hub
from toolbox.data.synthetic import write_scenes
from toolbox.engine.builder import Builder
from toolbox.engine.weights import load_all, load_fitting
from toolbox.errors import InputError
from toolbox.structures import ROTATED

SMALL = {"size": {"width": 160, "height": 128}, "do_normalize": True, "image_mean": [0.5] * 3, "image_std": [0.2] * 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    save(folder, "dfine_n_coco", num_queries=20)
    (folder / "preprocessor_config.json").write_text(json.dumps(SMALL))
    return folder


def test_a_folder_predicts_as_its_import_does_and_follows_its_preprocessor(folder, scenes, tbx, tmp_path):
    assert tbx("import", folder, tmp_path / "out.pth")[0] == 0
    image = next(scenes.rglob("*.jpg"))
    [direct], [imported] = (toolbox.load(model)(image, score_thr=0.1) for model in (folder, tmp_path / "out.pth"))
    assert len(direct) and (direct.boxes == imported.boxes).all() and set(direct.labels) <= {"cat", "dog", "bird"}
    config = load_config(tmp_path / "out_config.py")
    assert config["model"]["data_preprocessor"] == {"mean": (127.5,) * 3, "std": (51.0,) * 3}
    assert config["val_dataloader"]["dataset"]["pipeline"][0]["scale"] == (160, 128)
    assert config["train_dataloader"]["dataset"]["pipeline"][-1]["scale"] == (160, 128)


def test_classes_keep_their_rows_by_name_and_a_rotated_model_starts_with_the_same_boxes(folder):
    content = hub.import_from_hub(folder).checkpoint()

    def started(classes, **model):
        built = Builder(content["config"] | {"model": content["config"]["model"] | model}).model({"classes": classes})
        load_fitting(built, classes, content, "hub")
        return built.eval()

    weights = started(["yak", "Cat"]).state_dict()
    for name in ("head.seed_class.weight", "head.class_embed.2.bias", "head.denoising.embedding.weight"):
        assert torch.equal(weights[name][1], content["state_dict"][name][0])
    inputs = torch.rand(1, 3, 128, 160)
    with torch.no_grad():
        upright, turned = (
            started(content["facts"]["classes"], box_type=kind).candidates(inputs) for kind in ("horizontal", "rotated")
        )
    torch.testing.assert_close(turned.boxes, ROTATED.convert(upright.boxes), atol=0.01, rtol=0)
    torch.testing.assert_close(turned.scores, upright.scores, atol=1e-4, rtol=0)


def test_a_recipe_is_fitted_around_it(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLBOX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fitting, "IMPORTING", 10**6)
    monkeypatch.setattr(fitting, "LEAST_STEPS", 2)
    monkeypatch.setattr("toolbox.engine.costs.TIMED_SECONDS", 0)
    data = write_scenes(tmp_path / "data", {"train": 4, "val": 1}, size=(96, 64), rotated=True)
    run = stored(toolbox.train(data=data, work_dir=tmp_path / "run", load_from=folder, time="1m").work_dir)
    config, name = run["config"], "neck.input_proj.0.conv.weight"
    assert (config["model"]["head"]["type"], config["model"]["box_type"]) == ("DFINEHead", "rotated")
    assert config["optim_wrapper"]["optimizer"]["lr"] < 2e-4
    torch.testing.assert_close(run["state_dict"][name], hub.import_from_hub(folder).state_dict[name], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "yolos"}, "its model_type is 'yolos'"),
        ({"decoder_method": "discrete"}, "decoder_method = 'discrete'"),
        ({"decoder_layers": 2}, "does not fit config.json"),
        ({"id2label": {"7": "cat"}}, "id2label"),
        ({"id2label": {"0": "cat"}}, "id2label"),
        ({"id2label": None}, "id2label"),
        ({"backbone_config": {"stem_channels": [3, 5, 7]}}, "cannot be imported"),
        ("{", "config.json: it cannot be read"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(folder, change, message, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(change if isinstance(change, str) else json.dumps(config | change))
    with pytest.raises(InputError, match=message):
        toolbox.load(tmp_path)


def test_missing_or_damaged_weights_are_refused(folder, tmp_path):
    shutil.copy(folder / "config.json", tmp_path)
    with pytest.raises(InputError, match=r"it has no model\.safetensors"):
        toolbox.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:9999])
    with pytest.raises(InputError, match="cut short"):
        toolbox.load(tmp_path)


def test_a_failed_download_stops_the_run_and_a_mistyped_path_is_not_sent(scenes, tbx, tmp_path, monkeypatch):
    def unreachable(*arguments):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    monkeypatch.chdir(tmp_path)
    status, _, errors = tbx("train", "--data", scenes, "--load-from", "owner/model", "--work-dir", "run")
    assert status == 2 and "in a folder and name that" in errors and not (tmp_path / "run").exists()
    (tmp_path / "work").mkdir()
    assert [hub.is_id(name) for name in ("owner/model", "work/last", "owner/last.pth", "a/b/c")] == [True] + [False] * 3


def test_the_shipped_recipe_takes_every_weight_and_cocos_classes_get_cocos_names(tmp_path, public_data):
    categories = json.loads(next((public_data / "coco-tiny/annotations").glob("inst*.json")).read_text())["categories"]
    names = [category["name"] for category in categories]
    save(tmp_path, "rtdetr_r18_coco", id2label=dict(enumerate(name.replace("couch", "sofa") for name in names)))
    imported = hub.import_from_hub(tmp_path)
    assert (imported.classes, imported.category_ids) == (names, [category["id"] for category in categories])
    load_all(Builder(load_config("rtdetr_r18_coco")).model({"classes": names}), imported.state_dict, "hub")
