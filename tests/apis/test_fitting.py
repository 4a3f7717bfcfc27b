"""`tbx train --data PATH` with no config."""

import shutil

import pytest
import torch
from PIL import Image
from runs import stored
from runs.spots import write_spots

import toolbox
from toolbox import memory
from toolbox.apis import fitting
from toolbox.config import load_config
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.engine.costs import Costs, balanced
from toolbox.errors import InputError
from toolbox.tasks import task_named
from toolbox.tasks.plans import Plan, Request, Start


@pytest.fixture(autouse=True)
def few_steps(monkeypatch, tmp_path):
    """Real timings, but a start so slow that it leaves time for three steps."""
    monkeypatch.setenv("TOOLBOX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fitting, "IMPORTING", 10**6)
    monkeypatch.setattr(fitting, "LEAST_STEPS", 3)
    monkeypatch.setattr("toolbox.engine.costs.TIMED_SECONDS", 0)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("10m", 600), ("1.5H", 5400), ("1h 30min", 5400), (45, 45)])
def test_times(text, seconds):
    assert fitting.seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["10", "ten minutes", "5s", "-1m", "1d", float("nan")])
def test_a_time_that_is_unclear_or_too_short_is_refused(text):
    with pytest.raises(InputError, match="--time: expected"):
        fitting.seconds_in(text)


@pytest.mark.parametrize("seconds", [120, 900, 3600])
@pytest.mark.parametrize("first_sight", [0, 0.1, 5])
def test_the_steps_fill_the_time(seconds, first_sight):
    costs, plan = Costs(4, 0.1, first_sight, 0.3, 0.05, 200, 100), Plan("toolbox::fcos/fcos_lite.py", "", views=2)
    fitting._fit_length(plan, costs, 4, seconds, spent=10)
    config = plan.config()
    steps, scored = config["train_cfg"]["max_iters"], config["val_cfg"].get("max_samples", 100)
    validations = -(-steps // config["train_cfg"]["val_interval"])
    total = 10 + 4 + steps * 0.1 + min(4 * steps, 400) * first_sight + scored * (0.3 + 0.05 * (validations - 1))
    assert total + validations * fitting.PER_VALIDATION == pytest.approx(seconds, rel=0.1)


@pytest.mark.parametrize(("seconds", "first_sight", "speed"), [(900, 0.5, None), (900, 0.75, 125), (120, 0.75, None)])
def test_a_device_that_fills_the_cache_too_slowly_is_planned_for_again(seconds, first_sight, speed):
    """Two views of 400 images, and 160 to validate: at 0.75 s each they take 0.8 of 900 s, where 0.5 was meant."""
    request = Request("data", None, None, seconds, "accuracy", None, True, gflops=200)
    again = fitting.corrected(request, 2, Costs(4, 0.4, first_sight, 0.8, 0.1, 400, 160))
    assert (again and again.gflops) == speed


def test_the_printed_config_trains_the_same_weights_and_a_resumed_run_is_not_fitted_again(
    tbx, scenes, tmp_path, monkeypatch
):
    asked = "--data", scenes, "--time", "1m", "--prefer", "speed"
    status, text, errors = tbx("config", *asked)
    assert status == 0, errors
    assert "--prefer accuracy, in" in text.replace("\n#", "")
    (tmp_path / "printed.py").write_text(text)
    assert tbx("train", tmp_path / "printed.py", "--work-dir", tmp_path / "a")[0] == 0
    assert tbx("train", *asked, "--work-dir", tmp_path / "b")[0] == 0
    assert (tmp_path / "b/fitted_config.py").read_text() == text
    torch.testing.assert_close(*(stored(tmp_path / run)["state_dict"] for run in "ab"), atol=0, rtol=0)
    report = (tmp_path / "b/report.html").read_text()
    assert report.index("too few to learn") < report.index("Mistakes")

    monkeypatch.setattr("toolbox.apis.training.fit", None)
    assert tbx("train", *asked, "--work-dir", tmp_path / "b", "--resume", "--iters", 4)[0] == 0
    assert stored(tmp_path / "b")["meta"]["iter"] == 4


def test_text_and_class_folders_get_their_own_models_and_changed_data_is_fitted_again(tmp_path):
    spots = write_spots(tmp_path / "spots", {"red": 12, "blue": 12})
    assert stored(toolbox.train(data=spots, work_dir=tmp_path / "run").work_dir)["facts"]["classes"] == ["blue", "red"]
    shutil.copytree(spots / "red", spots / "green")
    assert "in 3 classes" in fitting.fit(spots).read_text()

    (spots / "red/labels.txt").write_text("".join(f"{number}.png word{number}\n" for number in range(12)))
    assert load_config(fitting.fit(spots / "red"))["model"]["type"] == "CRNN"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train"], "Name a config, or --data PATH"),
        (["train", "fcos_lite", "--data", "DATA", "--time", "2m"], "Leave them out, or the config"),
        (["train", "--data", "DATA", "--task", "boxs"], "Did you mean 'boxes'?"),
        (["train", "--data", "DATA", "--task", "text"], "this is detection data"),
        (["train", "--data", "DATA", "--launcher", "pytorch"], "tbx config --data PATH > fitted.py"),
        (["train", "--data", "nowhere"], "no such file or folder"),
        (["config"], "Name either a config"),
    ],
)
def test_what_cannot_be_fitted_is_refused(tbx, scenes, words, message):
    status, _, errors = tbx(*(scenes if word == "DATA" else word for word in words))
    assert status == 2 and message in errors


def test_a_batch_is_halved_until_the_device_holds_it(scenes, monkeypatch):
    def measure(builder, device, seconds):
        if (builder.config["max_batch_per_device"] or 99) > 2:
            raise torch.OutOfMemoryError
        return Costs(1, 1, 0, 99, 1, 14, 5)

    monkeypatch.setattr(fitting, "measure_costs", measure)
    config = load_config(fitting.fit(scenes, prefer="speed"))
    assert config["max_batch_per_device"] == 2 < config["global_batch_size"]
    with pytest.raises(torch.OutOfMemoryError):
        fitting.fit(scenes, prefer="speed", overrides={"max_batch_per_device": 4})


@pytest.mark.parametrize(
    ("prefer", "seconds", "side"), [("speed", 900, 64), ("accuracy", 900, 128), ("accuracy", 9000, 224)]
)
def test_photographs_of_classes_get_a_pretrained_network_and_the_pixels_that_time_allows(
    tmp_path, prefer, seconds, side
):
    for file in write_spots(tmp_path, {"red": 6, "blue": 6}).rglob("*.png"):
        Image.open(file).resize((300, 300)).save(file)
    config = (
        task_named("classification").plan(Request(str(tmp_path), None, None, seconds, prefer, None, True, 120)).config()
    )
    sizes = [
        Pipeline(config[f"{each}_dataloader"]["dataset"]["pipeline"]).output_size((300, 300), Draw(0))
        for each in ("train", "val")
    ]
    assert config["model"]["backbone"]["type"] == "ResNet" and sizes == [(side, side)] * 2


def test_classes_with_a_side_are_not_mirrored(tmp_path):
    spots = write_spots(tmp_path / "spots", {"red": 12, "blue": 12})
    assert "RandomFlip" in str(load_config(fitting.fit(spots))["train_dataloader"])
    (spots / "red").rename(spots / "left_shoe")
    assert "RandomFlip" not in str(load_config(fitting.fit(spots))["train_dataloader"])
    earlier = toolbox.train("gap_classifier_lite", spots, tmp_path / "run", iters=1).checkpoint
    config = load_config(fitting.fit(spots, load_from=earlier))
    assert config["load_from"] == earlier and "RandomFlip" not in str(config["train_dataloader"])


def test_the_timing_follows_overrides_and_a_named_format_is_watched_for_changes(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    with pytest.raises(InputError, match="global_batch_size"):
        fitting.fit(data, prefer="speed", overrides={"global_batch_size": 0})
    assert fitting._state(tmp_path / "data@coco") == fitting._state(data) != []


@pytest.mark.parametrize(("limit", "holds"), [("1048576\n", True), ("max\n", False)])
def test_a_containers_limit_bounds_the_memory(tmp_path, monkeypatch, limit, holds):
    (tmp_path / "limit").write_text(limit)
    monkeypatch.setattr(memory, "MEMORY_LIMITS", [tmp_path / "limit", tmp_path / "absent"])
    assert (memory.memory_bytes() == 2**20) == holds


def test_the_few_batches_that_are_timed_are_of_the_mean_size():
    pixels = [49, 49, 49, 100, 72, 100, 72, 49, 100, 72, 100, 72]
    order = balanced(pixels)
    assert sorted(order) == list(range(12))
    assert sum(pixels[at] for at in order[:3]) / 3 == pytest.approx(sum(pixels) / 12, rel=0.03)


@pytest.mark.parametrize(
    ("has_it", "step", "overrides", "dtype"),
    [
        (True, 0.5, {}, "bfloat16"),
        (True, 0.9, {}, None),
        (False, 0.5, {}, None),
        (True, 0.5, {"optim_wrapper.dtype": "float32"}, None),
    ],
)
def test_a_cpu_trains_in_bfloat16_where_that_measures_faster(scenes, monkeypatch, has_it, step, overrides, dtype):
    def measure(builder, device, seconds):
        return Costs(1, step if builder.config["optim_wrapper"].get("dtype") == "bfloat16" else 1, 0, 99, 1, 14, 5)

    monkeypatch.setattr(fitting, "measure_costs", measure)
    monkeypatch.setattr(fitting, "cpu_has_bfloat16", lambda: has_it)
    config = load_config(fitting.fit(scenes, prefer="speed", device="cpu", overrides=overrides))
    assert config["optim_wrapper"].get("dtype") == dtype


def test_a_jobs_limit_bounds_the_memory_of_its_tasks(tmp_path, monkeypatch):
    (tmp_path / "job/task").mkdir(parents=True)
    for name, text in {"own": "0::/job/task\n", "job/limit": "1048576\n", "job/task/limit": "max\n"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "MEMORY_LIMITS", [tmp_path / "limit"])
    monkeypatch.setattr(memory, "GROUPS", tmp_path / "own")
    assert memory.memory_bytes() == 2**20


def test_the_precision_that_suited_one_machine_is_not_inherited():
    plan = Plan("toolbox::fcos/fcos_lite.py", "")
    plan.start_from(Start("a.pth", load_config("fcos_lite", {"optim_wrapper.dtype": "bfloat16"})), 4)
    assert "dtype" not in plan.config()["optim_wrapper"]
