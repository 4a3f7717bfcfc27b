import json
import re
from itertools import pairwise

import pytest
import torch
from mmengine.hooks import Hook
from runs import TINY, assert_identical, recorded, stored
from runs.probes import Call, Crash
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import toolbox
from toolbox.engine.dashboards import TensorboardVisBackend
from toolbox.engine.history import History
from toolbox.errors import InputError, ToolboxError
from toolbox.evaluation import CocoMetric
from toolbox.registry import HOOKS, METRICS, VISBACKENDS


def train(scenes, folder, options, **arguments):
    return toolbox.train(TINY, scenes, folder, cfg_options=options, **arguments)


def events(folder):
    return EventAccumulator(str(folder / "tensorboard")).Reload()


@HOOKS.register_module()
class KeepWeights(Hook):
    seen = []

    def before_train(self, runner):
        KeepWeights.seen = []
        self.after_train_iter(runner, 0)

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.seen.append(runner.bare_model.head.conv_cls.bias.detach().clone())


def test_the_ema_ramps_counts_optimizer_steps_and_is_what_predicts(scenes, tmp_path):
    hooks = [{"type": "EMAHook", "momentum": 0.6}, {"type": "KeepWeights"}]
    result = train(scenes, tmp_path, {"custom_hooks": hooks, "max_batch_per_device": 1})
    average, *steps = KeepWeights.seen
    assert len(steps) == 12
    for step, weights in enumerate(steps):
        decay = min(0.4, (1 + step) / (10 + step))
        average = decay * average + (1 - decay) * weights
    checkpoint = stored(tmp_path)
    torch.testing.assert_close(checkpoint["state_dict"]["head.conv_cls.bias"], average, atol=2e-6, rtol=0)
    assert torch.equal(checkpoint["training"]["state_dict"]["head.conv_cls.bias"], steps[-1])
    assert toolbox.evaluate(result.checkpoint) == result.metrics


@pytest.mark.parametrize(
    ("gradient_only", "named"),
    [(False, "loss_cls is nan"), (True, "the gradient of the loss .* is not finite")],
)
def test_a_non_finite_step_stops_the_run_and_reaches_no_weight(scenes, tmp_path, tbx, gradient_only, named):
    from runs import as_flags

    Call.action = lambda runner: setattr(Call, "model", runner.bare_model)
    options = {
        "model.head.loss_cls": {"type": "FaultyLoss", "at": 8, "gradient_only": gradient_only},
        "custom_hooks": [{"type": "Call"}],
    }
    status, _, errors = tbx("train", TINY, "--data", scenes, "--work-dir", tmp_path, *as_flags(options))
    assert status == 1
    assert re.search(f"error: Iteration 8: {named}", errors)
    assert len(re.findall(r"train/\S+\.jpg", errors)) == 4
    assert all(parameter.isfinite().all() for parameter in Call.model.parameters())
    assert sorted(file.name for file in tmp_path.glob("*.pth")) == ["iter_3.pth", "iter_6.pth", "last.pth"]


def test_non_finite_statistics_are_never_saved(scenes, tmp_path):
    Call.action = lambda runner: runner.iter == 4 and runner.bare_model.backbone.bn1.running_var.fill_(torch.inf)
    norm = {"model.backbone.norm_cfg": {"_delete_": True, "type": "BN"}, "model.backbone.norm_eval": False}
    with pytest.raises(ToolboxError, match="not finite, and were not saved: backbone.bn1.running_var"):
        train(scenes, tmp_path, norm | {"custom_hooks": [{"type": "Call"}]})
    assert stored(tmp_path)["meta"]["iter"] == 3


@METRICS.register_module()
class Scripted(CocoMetric):
    """mAP is `scores[iteration]`."""

    def __init__(self, scores):
        super().__init__()
        self.scores = scores

    def __call__(self, truth, predictions):
        return super().__call__(truth, predictions) | {"mAP": self.scores[getattr(Call, "done", 0)]}


def scripted(scores, *hooks):
    Call.done, Call.action = 0, lambda runner: setattr(Call, "done", runner.iter + 1)
    return {
        "val_evaluator": {"type": "Scripted", "scores": [0.0, *scores]},
        "train_cfg.val_interval": 1,
        "default_hooks.visualization": None,
        "custom_hooks": [*hooks, {"type": "Call"}],
    }


def test_early_stopping_counts_small_gains_remembers_across_a_resume_and_saves(scenes, tmp_path):
    scores = [0.1, 0.101, 0.102, 0.103, 0.1, None, 0.103, 0.9]
    stop = {"type": "EarlyStoppingHook", "patience": 3}
    with pytest.raises(Crash):
        train(scenes, tmp_path, scripted(scores, stop, {"type": "Disturb", "at": 6}))
    for _ in range(2):  # the second time, the run has already ended
        train(scenes, tmp_path, scripted(scores, stop), resume=True)
        assert (stored(tmp_path)["meta"]["iter"], stored(tmp_path, "best.pth")["meta"]["iter"]) == (7, 4)


def test_no_detections_at_all_still_gives_a_best_checkpoint_and_an_early_stop(scenes, tmp_path):
    hooks = [{"type": "EarlyStoppingHook", "patience": 2}]
    options = {"model.test_cfg.score_thr": 1.0, "train_cfg.val_interval": 2, "custom_hooks": hooks}
    metrics = train(scenes, tmp_path, options).metrics
    assert (metrics["mAP"], metrics["AP50"], metrics["AP75"]) == (0, 0, 0)
    assert (stored(tmp_path)["meta"]["iter"], stored(tmp_path, "best.pth")["meta"]["iter"]) == (6, 2)


@pytest.mark.parametrize(("name", "curve"), [("loss", "val/loss"), ("train_loss", "train/loss")])
def test_the_last_n_are_kept_and_the_best_by_lowest_loss(scenes, tmp_path, name, curve):
    hooks = {"checkpoint": {"interval": 2, "max_keep_ckpts": 2, "save_best": name}, "logger": {"interval": 2}}
    train(scenes, tmp_path, {"default_hooks": hooks, "train_cfg.val_interval": 2})
    assert sorted(file.name for file in tmp_path.glob("*.pth")) == [
        "best.pth",
        "iter_10.pth",
        "iter_12.pth",
        "last.pth",
    ]
    lowest = min(stored(tmp_path)["training"]["history"][curve], key=lambda point: point[1])
    assert stored(tmp_path, "best.pth")["meta"]["iter"] == lowest[0] > 2


def test_a_mistyped_metric_is_refused_before_training(scenes, tmp_path):
    with pytest.raises(InputError, match="save_best: validation gives no 'ap50'. Did you mean 'AP50'"):
        train(scenes, tmp_path, {"default_hooks.checkpoint.save_best": "ap50"})
    assert not list(tmp_path.glob("*.pth"))


def test_log_lines_are_averages_and_tensorboard_gets_everything(scenes, tmp_path):
    options = {
        "custom_hooks": [{"type": "Record", "path": tmp_path / "steps"}],
        "default_hooks.visualization": {"histograms": True, "graph": True},
    }
    train(scenes, tmp_path, options)
    steps = recorded(tmp_path / "steps")
    means = [sum(line["losses"]["loss"] for line in steps[start : start + 4]) / 4 for start in (0, 4, 8)]
    lines = re.findall(r"iter \d+/12  loss (\S+) .* images/s  data wait \d+ ms", (tmp_path / "train.log").read_text())
    assert list(map(float, lines)) == pytest.approx(means, abs=1e-4)

    board = events(tmp_path)
    assert [event.value for event in board.Scalars("train/loss")] == pytest.approx(means)
    assert [event.value for event in board.Scalars("train/lr")] == pytest.approx([steps[i]["lr"] for i in (3, 7, 11)])
    tags = board.Tags()
    train_names = (
        "loss_cls",
        "loss_bbox",
        "loss_centerness",
        "weight_decay",
        "images_per_second",
        "data_time",
    )
    assert {*(f"train/{name}" for name in train_names), "val/loss", "val/mAP"} <= set(tags["scalars"])
    assert {"logits", "weights/head.conv_cls.weight"} <= set(tags["histograms"])
    assert tags["images"] == ["labels_and_predictions/0"]
    assert any("conv_cls" in node.name for node in board.Graph().node)


def test_tensorboard_shows_each_step_once_after_a_resume(scenes, tmp_path):
    options = {"default_hooks.logger.interval": 1}
    with pytest.raises(Crash):
        train(scenes, tmp_path, options | {"custom_hooks": [{"type": "Disturb", "at": 8}]})
    train(scenes, tmp_path, options, resume=True)
    assert [event.step for event in events(tmp_path).Scalars("train/loss")] == list(range(1, 13))


def test_validation_can_be_capped_and_a_test_is_not(scenes, tmp_path):
    result = train(scenes, tmp_path, {"val_cfg.max_samples": 2}, iters=1)
    labels = json.loads((scenes / "annotations/instances_val.json").read_text())
    ends = {labels["images"][0]["id"], labels["images"][-1]["id"]}

    def objects(metrics):
        return sum(row["objects"] for row in metrics["per_class"].values())

    assert objects(result.metrics) == sum(entry["image_id"] in ends for entry in labels["annotations"])
    assert objects(toolbox.evaluate(result.checkpoint)) == len(labels["annotations"])


def test_compiling_changes_no_name_and_does_not_follow_the_learning_rate(scenes, tmp_path):
    from torch._dynamo.utils import counters

    fixed = {"train_dataloader.dataset.pipeline": []}
    graphs = []
    Call.action = lambda runner: graphs.append(counters["stats"]["unique_graphs"])
    train(
        scenes,
        tmp_path / "a",
        fixed | {"compile": {"backend": "eager"}, "custom_hooks": [{"type": "Call"}]},
        iters=5,
    )
    train(scenes, tmp_path / "b", fixed | {"custom_hooks": []}, iters=5)
    assert graphs[0] < graphs[1] == graphs[-1]
    assert_identical(stored(tmp_path / "a")["state_dict"], stored(tmp_path / "b")["state_dict"])


def test_channels_last_gives_the_same_losses_and_resumes_in_the_other_layout(scenes, tmp_path):
    def run(name, channels_last, *hooks):
        record = {"type": "Record", "path": tmp_path / f"{name}.log"}
        train(
            scenes,
            tmp_path / name,
            {"env_cfg.channels_last": channels_last, "custom_hooks": [record, *hooks]},
            resume=True,
        )

    run("plain", False)
    with pytest.raises(Crash):
        run("mixed", False, {"type": "Disturb", "at": 6})
    run("mixed", True)
    losses = [[line["losses"]["loss"] for line in recorded(tmp_path / f"{name}.log")] for name in ("plain", "mixed")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_a_long_history_stays_small_and_even():
    history = History()
    for iteration in range(1, 20_001):
        history.add(iteration, {"loss": 1.0})
    steps = [step for step, _ in history.curves["loss"]]
    assert len(steps) <= History.MAX_POINTS and (steps[0], steps[-1]) == (1, 20_000)
    assert max(b - a for a, b in pairwise(steps)) < 20_000 / 100


@pytest.mark.long
def test_memory_is_flat_over_20000_iterations(scenes, tmp_path):
    megabytes = []

    def measure(runner):
        if runner.iter % 1000 == 999:
            with open("/proc/self/status") as status:
                megabytes.append(int(re.search(r"VmRSS:\s*(\d+)", status.read())[1]) / 1024)

    Call.action = measure
    options = {
        "custom_hooks": [{"type": "EMAHook"}, {"type": "Call"}],
        "train_cfg.val_interval": 1000,
        "default_hooks": {"checkpoint": {"interval": 500}, "logger": {"interval": 10}},
    }
    train(scenes, tmp_path, options, iters=20_000, batch_size=1)
    print("MB after each 1,000 iterations:", [round(value) for value in megabytes])
    assert max(megabytes[10:]) < 1.02 * max(megabytes[2:5])


@HOOKS.register_module()
class MMEngineIdioms(Hook):
    seen = []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        hub = runner.message_hub
        assert hub.get_scalar("train/loss").current() == pytest.approx(float(outputs["loss"]))
        assert hub.get_scalar("train/lr").current() == runner.optim_wrapper.get_lr()["base_lr"][0]
        self.seen.append((hub.get_info("epoch"), runner.cfg.model.head.type))

    def before_val_iter(self, runner, batch_idx, data_batch=None):
        self.seen.append(len(data_batch))


def test_a_hook_written_for_mmengine_finds_what_it_expects(scenes, tmp_path):
    train(scenes, tmp_path, {"custom_hooks": [{"type": "MMEngineIdioms"}]}, iters=5)
    assert MMEngineIdioms.seen == [(0, "FCOSHead")] * 4 + [(1, "FCOSHead"), 2, 2, 1]


@VISBACKENDS.register_module()
class BrokenBackend(TensorboardVisBackend):
    def add_scalars(self, *arguments):
        raise ConnectionError("the server is down")


def test_a_dashboard_that_fails_does_not_end_the_run(scenes, tmp_path, caplog):
    train(scenes, tmp_path, {"visualizer.vis_backends": [{"type": "BrokenBackend"}]})
    assert "BrokenBackend lost a record: the server is down" in caplog.text
    assert stored(tmp_path)["meta"]["iter"] == 12


def test_a_dashboard_that_cannot_start_is_named(scenes, tmp_path):
    (tmp_path / "tensorboard").write_text("a file where its folder belongs")
    with pytest.raises(ToolboxError, match="TensorboardVisBackend could not start"):
        train(scenes, tmp_path, {})


def test_mlflow_gets_scalars_and_pictures(scenes, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mlflow = pytest.importorskip("mlflow")
    result = train(scenes, tmp_path, {"visualizer.vis_backends": [{"type": "MLflowVisBackend"}]})
    run = mlflow.last_active_run()
    assert [metric.step for metric in mlflow.MlflowClient().get_metric_history(run.info.run_id, "train/loss")] == [
        4,
        8,
        12,
    ]
    assert run.data.metrics["val/AP50"] == result.metrics["AP50"]
    assert list(tmp_path.rglob("0_at_12.png")) and "lost a record" not in caplog.text


def test_wandb_gets_scalars_and_pictures(scenes, tmp_path, monkeypatch, caplog):
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_CONSOLE": "off"}.items():
        monkeypatch.setenv(name, value)
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    wandb = pytest.importorskip("wandb")
    train(scenes, tmp_path / "run", {"visualizer.vis_backends": [{"type": "WandbVisBackend"}]})
    wandb.teardown()
    (records,) = tmp_path.glob("run/wandb/wandb/offline-run-*/*.wandb")
    assert all(name in records.read_bytes() for name in (b"train/loss_cls", b"val/mAP", b"labels_and_predictions"))
    assert "lost a record" not in caplog.text
